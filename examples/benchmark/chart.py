"""Draws groups of ratios as horizontal bars in an SVG file."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

WIDTH = 680
LEFT = 210  # Where the bars start.
ROW = 19


@dataclass
class Bar:
    label: str
    ratio: float
    ours: bool


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def write_chart(path: Path, title: str, groups: dict[str, list[Bar]]) -> None:
    longest = max((bar.ratio for bars in groups.values() for bar in bars), default=1)
    unit = (WIDTH - LEFT - 60) / longest
    bold = 'font-weight="bold"'
    shapes = [text(12, 24, title, bold)]
    top = 40
    for group, bars in groups.items():
        shapes.append(text(12, top + 13, group, bold))
        for bar in bars:
            length = bar.ratio * unit
            colour = "#1f6fb2" if bar.ours else "#b4b9bf"
            shapes += [
                text(LEFT - 8, top + 13, bar.label, 'text-anchor="end"'),
                f'<rect x="{LEFT}" y="{top}" width="{length:.0f}" height="16" fill="{colour}"/>',
                text(LEFT + length + 6, top + 13, f"{bar.ratio:.2f}x"),
            ]
            top += ROW
        top += ROW
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{top}" '
        'font-family="sans-serif" font-size="13" fill="#222">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        *shapes,
        "</svg>\n",
    ]
    path.write_text("\n".join(lines))
