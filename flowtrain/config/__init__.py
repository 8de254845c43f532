"""From arguments and YAML files to a command's dataclass, through Hydra. Start reading at loader.py."""
