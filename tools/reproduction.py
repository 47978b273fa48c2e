"""Write docs/reproduction.md from the result files in results/."""

from pathlib import Path

from domainclip.experiments.grid import Grid, read_grid
from domainclip.experiments.staleness import Staleness
from domainclip.reports import formats
from domainclip.reports.table import AVERAGE, Place, Row, collect

CHECKOUT = Path(__file__).parents[1]
WITHOUT_A_COPY = {"aid", "chmnist", "mlrsnet", "nwpu", "patternnet"}
THREE_SETS = ("ucm", "whurs19", "rsscn7")

HEAD = f"""# Reproduction

Every cell of both papers, with our figure or the reason that there is none. `python tools/reproduction.py` writes this
page from the `results.json` files in [results/](../results); [experiments.md](experiments.md) says how to run a table,
and [departures.md](departures.md) where we depart from the papers.

All runs were made on a CPU, with ViT-B/16 and our own splits: those on BTMRI and on episodes in float32, and the others
in bfloat16. Figures are test accuracies in percent, and HM is the harmonic mean of base and novel.
{formats.LEGEND}

| In a cell | Why there is no figure |
|---|---|
| no data | We could not obtain the data set, or the one that the model is trained on |
| no weights | We could not obtain the paper's encoder, RS-MAE or MedSAM. Rows with DINOv2 stand below. |
| not run | It has not been run: on a CPU it takes from minutes to days |
| quoted | The paper takes this row from other papers, and so do we |
"""
FIGURES = """## Figures

| Figure | Here |
|---|---|
| DCPL, Figure 3 | Not run: the cells are below. The paper gives only the mean gain, 1.87. |
| OTAT, Figures 4 to 6 | Drawn at 1 shot and seed 1, where the paper has 5 shots; Figure 6 for the cosine cost only |
| OTAT, Figure 7 | Not run: the cells are below |

![UMAP of the image features](figures/otat_figure4.png)

<img src="figures/otat_figure5.png" width="45%" alt="Alignment during training">

![Transport heat maps](figures/otat_figure6.png)"""


def reason(grid: Grid, row: Row, place: Place) -> str:
    needed = grid.datasets if place[0] == AVERAGE else [place[0]]
    if WITHOUT_A_COPY & {name.removesuffix("v2") for name in (*needed, grid.source)}:
        return "no data"
    return "no weights" if row.method and row.method.trainer == "DCPL" and not row.remark else "not run"


def section(grid: Grid, remark: str = "", only: str = "") -> str:
    table = collect(grid, [CHECKOUT / "results"], Staleness(root=None))
    blocks = formats.blocks(table, lambda row, place: reason(grid, row, place))
    shown = [block for block in blocks if only in ("", block.header[0])]
    return "\n\n".join([f"## {grid.title}{remark}", formats.as_markdown(shown), *formats.remarks(table)])


def page() -> str:
    dcpl = [read_grid(f"dcpl/table{number}") for number in range(1, 7)]
    otat = [read_grid(f"otat/table{number}") for number in range(1, 9)]
    sections = [
        section(dcpl[0].narrowed(THREE_SETS), ", over UCM, WHU-RS19 and RSSCN7 alone", only=AVERAGE),
        *map(section, dcpl),
        *map(section, otat[:3]),
        section(otat[2].narrowed(["ucm"], shots=[1]), ", at 1 shot"),
        *map(section, otat[3:]),
        section(read_grid("baselines")),
        section(read_grid("blend/fewshot").narrowed(THREE_SETS[:2], shots=[1, 5])),
        section(read_grid("blend/episodes")),
        section(read_grid("blend/base2new").narrowed(THREE_SETS)),
        FIGURES,
        *(section(read_grid(name)) for name in ("dcpl/figure3", "otat/figure7")),
    ]
    return "\n\n".join([HEAD.rstrip(), *sections]) + "\n"


if __name__ == "__main__":
    (CHECKOUT / "docs/reproduction.md").write_text(page(), encoding="utf-8")
