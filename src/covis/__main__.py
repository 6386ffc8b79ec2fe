from covis.cli.main import main

raise SystemExit(main())
