from mowork.cli import main

raise SystemExit(main())
