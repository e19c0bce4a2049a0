"""Advice as one self-contained page."""

from collections.abc import Sequence
from html import escape
from pathlib import Path

from autoscaler.advise.advice import Advice
from autoscaler.advise.report import frontier, headline, notes, tables
from autoscaler.sim.charts import scatter
from autoscaler.sim.report import html_page, html_table


def render_page(advice: Advice, written: Path | None, setting: Sequence[str]) -> str:
    part = advice.chosen_on
    # A few configs wait far longer than any that matters, and would squeeze the others into a corner.
    longest = 1.5 * max(advice.longest_wait(part), *(each.wait for each in frontier(advice.tried)))
    groups = {
        "tried": [each for each in advice.tried if each.wait <= longest and each.bill <= 2 * advice.present[part].bill],
        "lowest at its wait": frontier(advice.tried),
        "now": [advice.present[part]],
        **({"advised": [advice.changed[part]]} if advice.rewritten else {}),
    }
    points = {name: [(each.wait, each.bill) for each in results] for name, results in groups.items()}
    parts = [
        f"<p><strong>{escape(headline(advice))}</strong></p>",
        *([f"<p>The new config is <code>{escape(str(written))}</code>.</p>"] if written else []),
        *(f"<h2>{escape(table.title)}</h2>{html_table(table.header, table.rows)}" for table in tables(advice)),
        scatter("The bill of each config in the search, in dollars", "mean wait, in seconds", points),
        f"<h2>Notes</h2><ul>{''.join(f'<li>{escape(line)}</li>' for line in (*notes(advice), *setting))}</ul>",
    ]
    return html_page(f"Advice for {advice.question.path.name}", parts)
