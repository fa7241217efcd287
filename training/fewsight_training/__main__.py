"""For `torchrun -m fewsight_training`."""

from fewsight_training.cli import main

main()
