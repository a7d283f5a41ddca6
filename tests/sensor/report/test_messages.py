import json
import re
from pathlib import Path

import jsonschema
import msgspec
import pytest

from tinamou.report.messages import TOPICS, json_schema

DOCS = Path(__file__).parents[3] / "docs"


def test_the_published_schema_is_current():
    """To renew it: python -m tinamou.report.messages > docs/mqtt.schema.json"""
    published = json.loads((DOCS / "mqtt.schema.json").read_text(encoding="utf-8"))
    jsonschema.Draft202012Validator.check_schema(published)
    assert published == json_schema()


@pytest.mark.parametrize("topic", TOPICS)
def test_the_manual_has_a_true_example_of_every_topic(topic):
    manual = "".join((DOCS / name).read_text(encoding="utf-8") for name in ("mqtt.md", "delivery.md"))
    example = re.search(rf"(?s)\n## {topic}\n.*?```json\n(.*?)```", manual)[1]
    assert json.loads(msgspec.json.encode(msgspec.json.decode(example, type=TOPICS[topic]))) == json.loads(
        example
    )
