from covis.cli.main import program

raise SystemExit(program())
