"""A splat as one HTML file that needs no server."""

import html
from pathlib import Path

from covis.report.stage import Stage, local_server
from covis.runtime.files import write_text

_POLICY = "default-src data: blob: 'unsafe-inline' 'unsafe-eval'"


def write_splat_page(path: Path, stage: Stage, title: str) -> None:
    with local_server(port=0) as server:
        stage.prepare(server)
        stage.add_splat(server.scene)
        page = server.scene.as_html(dark_mode=True)
    head = f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}"><title>{html.escape(title)}</title>'
    write_text(path, page.replace("<title>Viser</title>", head, 1))
