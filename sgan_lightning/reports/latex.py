"""Writes a comparison's rankings as LaTeX tables, which need only the package booktabs."""

from collections.abc import Iterable, Sequence

from sgan_lightning.files import write_text
from sgan_lightning.reports import tables
from sgan_lightning.reports.comparison import CONFIDENCE, Comparison, Ranking

ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", '"': r"\texttt{\char34}", "`": "{}`", "-": "-{}"}
    | {"±": r"$\pm$", "−": "$-$", "–": "--"}
    | dict.fromkeys(map(chr, (*range(32), 127)), " ")
)
COLUMNS = ("Experiment", "Parameters", "kimg", "Seconds", "Seeds", "Score", "Difference")


def write_table(comparison: Comparison) -> None:
    """Write a `tabular` for each score. The paper supplies the float and its caption."""
    body = "\n\\bigskip\n".join(_tabular(comparison, each) for each in comparison.rankings.values())
    write_text(comparison.table_file, "% Needs \\usepackage{booktabs}.\n" + body)


def _tabular(comparison: Comparison, rankings: Sequence[Ranking]) -> str:
    lines = [
        f"% Protocol: {' '.join(rankings[0].measure.protocol.split())}",
        r"\noindent{\footnotesize\setlength{\tabcolsep}{3pt}\begin{tabular}{@{}p{8.5em}rrrrrr@{}}",
        r"\toprule",
        _row(COLUMNS),
    ]
    notes = {}
    for ranking in rankings:
        table = tables.ranking_table(comparison, ranking)
        lines += [r"\midrule", _across(table.title, r"\textit")] * bool(table.rows)
        for result, row in zip(ranking.ranked + ranking.unranked, table.rows, strict=False):
            _, name, *cells, note = row
            lines.append(_row([name + "†" * bool(note), tables.sizes(result.group), *cells]))
            notes[f"† {name}: {note}."] = bool(note)
    lines += [
        r"\bottomrule\addlinespace",
        _across(
            "Parameters are the generator's + the discriminator's. Scores are means ± standard deviations."
        ),
        _across(
            f"Differences are paired by seed, with {CONFIDENCE:.0%} intervals. * The interval excludes 0."
        ),
        *(_across(note) for note, is_needed in notes.items() if is_needed),
        r"\end{tabular}}\par",
    ]
    return "\n".join(lines) + "\n"


def _row(cells: Iterable[str]) -> str:
    """Join cells. A long name in the first one wraps at its hyphens and underscores."""
    text = " & ".join(cell.translate(ESCAPES) for cell in cells)
    return r"\raggedright\hangindent1em{}" + text.replace(r"\_", r"\_\allowbreak{}") + r" \\"


def _across(text: str, font: str = "") -> str:
    return rf"\multicolumn{{{len(COLUMNS)}}}{{@{{}}l@{{}}}}{{{font}{{{text.translate(ESCAPES)}}}}} \\"
