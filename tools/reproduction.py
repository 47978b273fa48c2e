"""Write docs/reproduction.md from the result files in results/."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from domainclip.experiments.grid import Grid, read_grid
from domainclip.experiments.staleness import Staleness
from domainclip.reports import formats
from domainclip.reports.table import AVERAGE, Place, Row, Table, collect

CHECKOUT = Path(__file__).parents[1]
WITHOUT_A_COPY = {"aid", "chmnist", "mlrsnet", "nwpu", "patternnet"}
THREE_SETS = ("ucm", "whurs19", "rsscn7")
ALL_BLOCKS = "OTAT/vit_b16_ep50_all_blocks"
MEASURED = "a figure"
REASONS = {
    "no data": "We could not obtain the data set, or the one that the model is trained on",
    "no weights": "We could not obtain the paper's encoder, RS-MAE or MedSAM. Rows with others stand below.",
    "not run": "It has not been run: on a CPU it takes from minutes to days",
}

METHOD = f"""## How to read the tables

`python tools/reproduction.py` writes this page from the `results.json` files in [results/](../results).
[experiments.md](experiments.md) says how to run a table, and [departures.md](departures.md) where we depart from the
papers.

All runs were made on a CPU, on our own splits, and with ViT-B/16 unless a row names another backbone. Most are in
bfloat16; `precision` in a result file tells. Figures are test accuracies in percent, and HM is the harmonic mean of
base and novel.
{formats.LEGEND}
A row that is "quoted" is one that the paper takes from other papers. 12V-12T means adapters in 12 image blocks and 12
text blocks. Our training times are those of one shared CPU core, and the paper's are those of an RTX 4090.
"""
FIGURES = """## OTAT, Figures 4 to 6

Figures 4 and 5 are drawn at 1 shot with adapters in every block, where the paper has 5 shots. Figure 6 shows the 5-shot
models of Table 4; red is the lowest transport cost, and blue the highest. All have seed 1.

![UMAP of the image features](figures/otat_figure4.png)

<img src="figures/otat_figure5.png" width="45%" alt="Alignment during training">

![Transport heat maps](figures/otat_figure6.jpg)"""


class Section(NamedTuple):
    title: str
    shown: list[formats.Block]
    folded: list[formats.Block]  # those without a figure of ours
    remarks: list[str]

    def text(self) -> str:
        folded = [f"Without a figure of ours: {folded_text(self.folded)}."] if self.folded else []
        return "\n\n".join([f"## {self.title}", formats.as_markdown(self.shown), *folded, *self.remarks])


def table_of(grid: Grid) -> Table:
    return collect(grid, [CHECKOUT / "results"], Staleness(root=None))


def reason(grid: Grid, row: Row, place: Place) -> str:
    needed = grid.datasets if place[0] == AVERAGE else [place[0]]
    if WITHOUT_A_COPY & {name.removesuffix("v2") for name in (*needed, grid.source)}:
        return "no data"
    return "no weights" if row.method and row.method.trainer == "DCPL" and not row.remark else "not run"


def section(grid: Grid, remark: str = "", only: str = "") -> Section:
    table = table_of(grid)
    blocks = formats.blocks(table, partial(reason, grid))
    blocks = [block for block in blocks if only in ("", block.header[0])]
    shown = [block for block in blocks if tally([block])[MEASURED]]
    return Section(grid.title + remark, shown, [own for own in blocks if own not in shown], formats.remarks(table))


def tally(blocks: list[formats.Block]) -> Counter[str]:
    """How many of our cells hold a figure, and how many each reason."""
    cells = (cell for block in blocks for line in block.lines if line[1] == "here" for cell in line[2:] if cell)
    return Counter(cell if cell in REASONS else MEASURED for cell in cells)


def folded_text(blocks: list[formats.Block]) -> str:
    names: dict[str, list[str]] = {}
    for block in blocks:
        names.setdefault(" or ".join(sorted(tally([block]))), []).append(block.header[0])
    return "; ".join(f"{', '.join(own)} ({why})" for why, own in names.items())


def sections() -> list[Section]:
    dcpl = [read_grid(f"dcpl/table{number}") for number in range(1, 7)]
    otat = [read_grid(f"otat/table{number}") for number in range(1, 9)]
    return [
        section(dcpl[0].narrowed(THREE_SETS), ", over UCM, WHU-RS19 and RSSCN7 alone", only=AVERAGE),
        *map(section, [*dcpl, read_grid("dcpl/figure3"), *otat[:3]]),
        section(parts_at_1_shot(), ", at 1 shot with adapters in every block"),
        *map(section, [*otat[3:], read_grid("otat/figure7"), read_grid("baselines")]),
        section(read_grid("blend/fewshot").narrowed(THREE_SETS[:2], shots=[1, 5])),
        section(read_grid("blend/variants")),
        section(read_grid("blend/episodes")),
        section(read_grid("blend/base2new").narrowed(THREE_SETS)),
        section(read_grid("blend/eurosat")),
        section(read_grid("promptsrc")),
        section(read_grid("dcpl/table1").narrowed(["rsscn7"], ["MaPLe", "DCPL"]).on_backbone("SigLIP2")),
        section(otat[0].narrowed(["whurs19"], ["OTAT"], [1]).on_backbone("SigLIP2")),
    ]


def parts_at_1_shot() -> Grid:
    grid = read_grid("otat/table3").narrowed(["ucm"], shots=[1])
    return replace(grid, methods=[replace(method, config=ALL_BLOCKS) for method in grid.methods])


def claims() -> str:
    """The figures are computed. The verdicts are ours, and have to be read again whenever the results change."""
    average = partial(figure, table_of(read_grid("dcpl/table1").narrowed(THREE_SETS)), AVERAGE, "HM")
    brain = table_of(read_grid("dcpl/table4"))
    btmri, ccbtm = (partial(figure, brain, name, "HM") for name in ("btmri", "ccbtm"))
    perturbed = partial(figure, table_of(read_grid("dcpl/table6")), "ucm", "HM")
    few_shot = table_of(read_grid("otat/table1"))
    ucm = partial(figure, few_shot, "ucm")
    costs = partial(figure, table_of(read_grid("otat/table4")), "ucm", "5-shot")

    def in_turn(grid: Grid, column: str) -> str:
        parts = table_of(grid)
        return ", ".join(figure(parts, "ucm", column, method.label) for method in grid.methods)

    def episodes(dataset: str) -> str:
        return " and ".join(figure(few_shot, dataset, f"5-way {shots}-shot", "OTAT (5-way)") for shots in (1, 5))

    lines = [
        [
            "DCPL",
            "Its baselines' accuracy from base to novel",
            "Confirmed",
            f"Harmonic mean (HM) over three data sets: CLIP {average('CLIP')}, CoOp {average('CoOp')}, "
            f"MaPLe {average('MaPLe')}",
        ],
        [
            "",
            "It beats MaPLe on remote-sensing images",
            "Could not test",
            f"We lack RS-MAE. Its HM is {average('DCPL', 'encoder clip')} with CLIP's own blocks as the encoder, and "
            f"{average('DCPL', 'encoder dinov2')} with DINOv2. Both are within MaPLe's deviation between seeds.",
        ],
        [
            "",
            "It beats MaPLe on medical images",
            "Could not test",
            f"We lack MedSAM. HM on BTMRI: {btmri('DCPL')} with DINOv2, and {btmri('MaPLe')} for MaPLe. On CCBTM, "
            f"from one seed: {ccbtm('DCPL')} with CLIP's own blocks, and {ccbtm('MaPLe')} for MaPLe.",
        ],
        ["", "Each control net and the noise help", "Could not test", "With DINOv2, no part makes a clear difference"],
        [
            "",
            "Noise is better than dropout or mutation",
            "Could not test",
            f"We lack RS-MAE. HM on UCM with CLIP's own blocks: {perturbed('DCPL', 'encoder clip')} with noise, "
            f"{perturbed('Dropout 0.5')} with dropout 0.5, and from one seed {perturbed('Mutation 0.1')} with "
            "mutation 0.1.",
        ],
        ["", "It transfers best from MLRSNet", "Could not test", "We lack MLRSNet"],
        [
            "OTAT",
            "Its accuracy on all classes",
            "Within about a point",
            f"UCM with adapters in six blocks: {ucm('1-shot', 'OTAT')} at 1 shot, {ucm('5-shot', 'OTAT')} at 5",
        ],
        [
            "",
            "Adapters belong in every block",
            "Mixed",
            f"On UCM, without prototypes, that gives only {ucm('1-shot', 'OTAT (12V-12T)')} and "
            f"{ucm('5-shot', 'OTAT (12V-12T)')}. At 1 shot it is ahead on WHU-RS19, and level on UCM's episodes.",
        ],
        [
            "",
            "It beats the baselines",
            "Confirmed at 1 shot",
            f"On UCM the best of them is full fine-tuning with {ucm('1-shot', 'Full fine-tuning')}, from one seed",
        ],
        [
            "",
            "Its accuracy on 5-way episodes",
            "Reached on WHU-RS19, but not on UCM",
            f"At 1 and 5 shots, with support prototypes and up to three seeds. WHU-RS19: {episodes('whurs19')}. "
            f"UCM: {episodes('ucm')}.",
        ],
        [
            "",
            "The OT loss, the OTA structure and the EAW loss each help",
            "Only the OT loss, at 1 shot",
            f"Adding them in turn on UCM, mostly with one seed. At 1 shot: {in_turn(parts_at_1_shot(), '1-shot')}. "
            f"At 5 shots: {in_turn(read_grid('otat/table3'), '5-shot')}.",
        ],
        [
            "",
            "Transport is cheapest on the object",
            "Contradicted",
            "In Figure 6, the airplane and the tennis courts have a higher cost than most of their surroundings",
        ],
        [
            "",
            "The cosine cost is best",
            "Not confirmed",
            f"UCM at 5 shots, with one seed: cosine {costs('Cosine')}, Euclidean {costs('Euclidean')}, "
            f"constant {costs('Constant')}",
        ],
        ["", "Its loss weights are best", "Not tested", "Only the defaults of Tables 5 to 7 have been run"],
        ["", "It transfers best from NWPU-RESISC45", "Could not test", "We lack NWPU-RESISC45"],
    ]
    return formats.as_markdown([formats.Block(["Paper", "Claim", "Verdict", "Evidence"], lines)])


def figure(table: Table, dataset: str, column: str, name: str, remark: str = "") -> str:
    """Our mean in the one row of this name and remark that has one, with the paper's figure if there is any."""
    place = dataset, column
    (row,) = (row for row in table.rows if row.name == name and remark in row.remark and place in row.cells)
    paper = f" (paper {row.published[place]:.1f})" if place in row.published else ""
    return f"{row.cells[place].mean:.1f}{paper}"


def page() -> str:
    everything = sections()
    counts = tally([block for own in everything for block in (*own.shown, *own.folded)])
    meanings = {MEASURED: "Our accuracy", **REASONS}
    legend = formats.Block(
        ["In a cell", "Cells", "Meaning"], [[key, str(counts[key]), meanings[key]] for key in meanings]
    )
    empty = [f"- {own.title}: {' or '.join(sorted(tally(own.folded)))}" for own in everything if not own.shown]
    parts = [
        "# Reproduction\n\nThis table says which claims of the two papers we could confirm. Those below it set our "
        "figures beside the papers'.",
        claims(),
        METHOD.rstrip(),
        formats.as_markdown([legend]),
        *(own.text() for own in everything if own.shown),
        FIGURES,
        "## Tables without a figure of ours\n\nThe papers' own are in [published.yaml](../configs/published.yaml).",
        "\n".join(empty),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    (CHECKOUT / "docs/reproduction.md").write_text(page(), encoding="utf-8")
