import sys

from tnncc.cli.main import main

sys.exit(main())
