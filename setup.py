"""Install the top-level folders that CoOp users expect as sub-packages of domainclip."""

from setuptools import find_packages, setup

FOLDERS = {f"domainclip.{name}": name for name in ("trainers", "datasets", "configs")}

setup(
    packages=[*find_packages("src"), *FOLDERS],
    package_dir={"domainclip": "src/domainclip", **FOLDERS},
    package_data={"domainclip": ["py.typed", "inference/*.jinja"], "domainclip.configs": ["**/*.yaml"]},
    include_package_data=False,
)
