import sys

from dialogue_jax.cli.main import main

sys.exit(main())
