"""Makes `python -m featurelung` the command."""

from featurelung.cli.app import main

main()
