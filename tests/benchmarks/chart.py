"""The peers' table as bars, in SVG."""

from pathlib import Path

_LEFT, _WIDTH, _LINE = 130, 440, 18


def write(file, rates):
    longest = max(rate for group in rates.values() for rate in group.values())
    shapes, y = [], 0
    for work, group in rates.items():
        y += _LINE + 12
        shapes.append(f'<text x="10" y="{y}" font-weight="bold">{work.replace("`", "")}</text>')
        for position, (name, rate) in enumerate(group.items()):
            y, length = y + _LINE, round(rate / longest * _WIDTH)
            colour = "#9aa5b1" if position else "#1565c0"
            shapes += [
                f'<text x="{_LEFT - 6}" y="{y}" text-anchor="end">{name}</text>',
                f'<rect x="{_LEFT}" y="{y - 11}" width="{length}" height="13" fill="{colour}"/>',
                f'<text x="{_LEFT + length + 6}" y="{y}">{rate:,.0f}</text>',
            ]
    size = f'width="{_LEFT + _WIDTH + 70}" height="{y + 36}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    )
    foot = f'<text x="{_LEFT}" y="{y + 26}" fill="#555">requests a second, on one core</text>'
    Path(file).write_text(
        "\n".join([head, f'<rect {size} fill="white"/>', *shapes, foot, "</svg>\n"])
    )
