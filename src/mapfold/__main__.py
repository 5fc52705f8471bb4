import sys

from mapfold.cli import main

sys.exit(main())
