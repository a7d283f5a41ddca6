import pytest
from typer.testing import CliRunner

from tinamou_tools.card.kit import pack_kit
from tinamou_tools.cli.card import app


@pytest.fixture(scope="session")
def small_kit(tmp_path_factory):
    """The real installer and package, with a token in place of the downloads."""
    folder = tmp_path_factory.mktemp("small-kit")
    for suite in ("bookworm", "trixie"):
        (folder / f"fetched/{suite}-arm64").mkdir(parents=True)
        (folder / f"fetched/{suite}-arm64/token.whl").write_text("for both")
    pack_kit(folder / "fetched", folder / "kit.tar")
    return folder / "kit.tar"


@pytest.fixture
def card(small_kit, tmp_path):
    """Runs `card` and returns what it prints. `settings` is the text of its --config."""

    def run(*arguments, settings=None, kit=small_kit):
        if settings is not None:
            config = tmp_path / "typed.yaml"
            config.write_bytes(settings if isinstance(settings, bytes) else settings.encode())
            arguments = (*arguments, "--config", config)
        command = ["card", "--kit", str(kit), *map(str, arguments)]
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.output

    return run
