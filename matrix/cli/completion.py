import click
from click.shell_completion import get_completion_class


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def command(shell: str) -> None:
    """Print a script that lets a shell complete commands, options, builds and cells.

    \b
    bash, in ~/.bashrc:  eval "$(mpi-matrix completion bash)"
    zsh, in ~/.zshrc:    eval "$(mpi-matrix completion zsh)"
    fish, once:          mpi-matrix completion fish > ~/.config/fish/completions/mpi-matrix.fish
    """
    completion = get_completion_class(shell)
    assert completion
    root = click.get_current_context().find_root().command
    click.echo(completion(root, {}, "mpi-matrix", "_MPI_MATRIX_COMPLETE").source())
