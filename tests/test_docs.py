"""The docs agree with the product. test_commands.py checks their command lines."""

import ast
import json
import re
import tomllib

import jsonschema
import msgspec
import pytest
import yaml

from rigs.pages import PAGES, REPOSITORY, each_block, each_page, prose
from tinamou import yamlfile
from tinamou.config import Settings
from tinamou.model.bundle import Manifest
from tinamou_tools.training.recipe import Recipe

DOCS = REPOSITORY / "docs"


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def keys(kind):
    """Every key that a file of this type can hold, at any depth."""
    if isinstance(kind, msgspec.inspect.StructType):
        return {key for field in kind.fields for key in (field.encode_name, *keys(field.type))}
    inner = [*getattr(kind, "types", ()), *(getattr(kind, name, None) for name in ("item_type", "type"))]
    return {key for one in inner if one for key in keys(one)}


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@each_page
def test_the_scripts_targets_and_extras_that_a_page_names_exist(page):
    text = page.read_text(encoding="utf-8")
    for path in re.findall(r"(?<![\w/])(?:benchmarks|deploy|tests|systemd)/[\w./-]+\.\w+", text):
        assert (REPOSITORY / path).exists(), path
    targets = re.findall(r"(?m)^([\w-]+):", (REPOSITORY / "Makefile").read_text())
    assert set(re.findall(r"(?m)(?:^|`)make ([\w-]+)", text)) <= set(targets)
    extras = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for named in re.findall(r"pip install \S*\[([\w,]+)\]", text):
        assert set(named.split(",")) <= set(extras)


def test_the_readme_lists_every_page_and_every_picture_is_shown():
    readme = prose(REPOSITORY / "README.md")
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name})" not in readme] == []
    everything = "".join(map(prose, PAGES))
    assert [picture.name for picture in DOCS.glob("*.png") if picture.name not in everything] == []


@each_block("yaml")
def test_yaml_examples_load_as_settings_or_as_a_recipe(block, tmp_path):
    (path := tmp_path / "example.yaml").write_text(block, encoding="utf-8")
    kind = Settings if set(yaml.safe_load(block)) <= set(Settings.__struct_fields__) else Recipe
    assert yamlfile.load(path, kind) != kind()


@pytest.mark.parametrize(
    ("kind", "pages"),
    [(Settings, ["settings"]), (Manifest, ["bundles"]), (Recipe, ["recipes", "bundles"])],
    ids=["settings", "bundle", "recipe"],
)
def test_every_key_is_in_its_reference(kind, pages):
    spans = [span for name in pages for span in re.findall(r"`([^`]+)`", prose(DOCS / f"{name}.md"))]
    assert keys(msgspec.inspect.type_info(kind)) - set(re.findall(r"\w+", " ".join(spans))) == set()


@each_block("json")
def test_json_examples_are_valid_messages(block):
    jsonschema.validate(json.loads(block), json.loads((DOCS / "mqtt.schema.json").read_text()))


@each_block("python")
def test_python_examples_import_what_exists(block):
    imports = [node for node in ast.parse(block).body if isinstance(node, ast.Import | ast.ImportFrom)]
    names = {}
    exec(compile(ast.Module(imports, []), "example", "exec"), names)
    assert len(names) > 1
