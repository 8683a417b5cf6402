"""python -m bench SUBCOMMAND"""

from pkgutil import resolve_name

import click

# Imported on use: `gpu` builds gptkern first, so nothing may import it sooner.
SUBCOMMANDS = {
    "roof": "commands.whole_jobs:roof",
    "jobs": "commands.whole_jobs:whole_jobs",
    "race": "race.command:race",
    "wide": "wide.command:wide",
    "builds": "commands.builds:builds",
    "drift": "commands.generation:drift",
    "position": "commands.generation:position",
    "prompts": "commands.generation:many_prompts",
    "drafting": "commands.generation:drafting",
    "scaling": "commands.threads:scaling",
    "contention": "commands.threads:contention",
    "cores": "commands.many_cores:many_cores",
    "memory": "commands.new_process:memory",
    "xl-memory": "commands.new_process:xl_memory",
    "startup": "commands.new_process:startup",
    "growth": "commands.growth:growth",
    "training": "training.command:training",
    "training-runs": "training_runs.command:training_runs",
    "training-seeds": "training_runs.seeds:training_seeds",
    "gradients": "training.gradients:gradients",
    "accuracy": "commands.accuracy:accuracy",
    "published": "commands.published:published",
    "soak": "commands.soak:soak",
    "gpu": "gpu.command:gpu",
    "peer-models": "peer_models.command:peer_models",
    "tables": "commands.stored:tables",
    "manual": "manual.pages:manual",
    "plot": "commands.stored:plot",
}


class Subcommands(click.Group):
    def list_commands(self, context: click.Context) -> list[str]:
        return list(SUBCOMMANDS)

    def get_command(self, context: click.Context, name: str) -> click.Command | None:
        return resolve_name(f"bench.{SUBCOMMANDS[name]}") if name in SUBCOMMANDS else None


@click.group(cls=Subcommands, context_settings={"show_default": True})
def main() -> None:
    """Measure gptkern's speed, memory and accuracy. bench/README.md has the methods."""


if __name__ == "__main__":
    main(prog_name="python -m bench")
