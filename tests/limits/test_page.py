import re
from pathlib import Path
from pkgutil import resolve_name

# In the order of the table.
CONSTANTS = """
_cases.table:MAX_BYTES _cases.files:MAX_YAML_BYTES _cases.table:MAX_ROWS _cases.table:MAX_CELLS
_cases.table:MAX_DEPTH _cases.table:MAX_LITERAL_CHARS
_cases.yaml:MAX_ALIASED_VALUES _cases.yaml:MAX_ALIASED_CHARS _cases.gaia:MAX_ATTACHMENT_BYTES
_importers.archive:MAX_UNPACKED_BYTES _importers.archive:MAX_EXPANSION
_importers.inspect_logs:MAX_UNFINISHED
_engine.settings:MAX_TRIALS _engine.settings:MAX_CONCURRENCY _engine.settings:MAX_LOCAL_WORKERS
_records.target:MAX_REPLY_CHARS
_targets.bodies:MAX_EVENT_BYTES _targets.bodies:MAX_STREAM_BYTES _targets.bodies:MAX_ERROR_BYTES
metrics._forms:_MOST_OBJECTS _targets.agents.approvals:MAX_ROUNDS _store.shapes:MAX_DEPTH
suites._memory.cases:MAX_DEPTH suites._memory.cases:MAX_WORDS
_reports.subject:MOST_MODELS plot._groups:MOST_ROWS _analysis.bradley_terry:_MOST_MODELS
_analysis.judges.agreement:_MAX_PAIRED_JUDGES _analysis.judges.agreement:_MAX_CELLS
"""


def test_the_table_of_limits_states_those_in_force():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text(encoding="utf-8")
    stated = re.findall(r"^\| ([\d,]+) \|", page, re.MULTILINE)
    assert stated == [f"{resolve_name(f'evalframe.{name}'):,}" for name in CONSTANTS.split()]
