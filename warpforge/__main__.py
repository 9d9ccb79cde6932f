"""`python -m warpforge`."""

from warpforge._cli.main import main

main()
