"""The same as `domainclip train`."""

import sys

from domainclip.commands import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
