"""Every hard limit, in the order of the table in docs/limits.md.

Use them as `limits.NAME`, so that a test can lower one in one place.
"""

# Files
MAX_FILE_BYTES = 1_000_000_000  # of a file, and of what it unpacks to
MAX_YAML_BYTES = 50_000_000  # its parser is far slower than the others
MAX_ROWS = 20_000_000
MAX_CELLS = 20_000_000
MAX_DEPTH = 100  # of nested lists and objects that are read
MAX_LITERAL_CHARS = 1_000_000  # of a cell in Python's notation, outside its strings
MAX_ALIASED_VALUES = 5_000_000
MAX_ALIASED_CHARS = 1_000_000_000
MAX_ATTACHMENT_BYTES = 20_000_000  # of one that is put into the query
MAX_UNPACKED_BYTES = 200_000_000_000
MAX_EXPANSION = 1_000  # times the archive's size
MAX_EXPANSION_FREE_BYTES = 200_000_000  # what any archive may unpack to, however small it is
MAX_UNFINISHED_TRIALS = 2_000_000  # trials that a log announces and lacks

# Runs
MAX_TRIALS = 20_000_000  # that one run may ask for
MAX_CONCURRENCY = 10_000
MAX_LOCAL_WORKERS = 256

# Replies
MAX_REPLY_CHARS = 10_000_000
MAX_EVENT_BYTES = 50_000_000  # of one event in a stream, or of a body that is not streamed
MAX_STREAM_BYTES = 250_000_000
MAX_ERROR_BYTES = 65_536  # the rest is dropped
MAX_JUDGE_OBJECTS = 500  # each try may read the whole reply
MAX_APPROVAL_ROUNDS = 50  # of approvals in a turn: an agent that is denied may ask for ever

# Stores
MAX_STORED_DEPTH = 200  # of a definition, a run's record or a label
MAX_FINGERPRINT_VALUES = 300_000
MAX_FINGERPRINT_BYTES = 1_000_000_000

# Generated conversations
MAX_MEMORY_TURNS = 1_000
MAX_COMPACTION_WORDS = 1_000_000

# Analyses, charts and reports
MAX_REPORT_MODELS = 200  # every pair is tested
MAX_REPORT_BYTES = 20_000_000  # of a page's failed trials, past which it holds a sample
MAX_CHART_ROWS = 200
MAX_CHART_PANELS = 60
MAX_BRADLEY_TERRY_MODELS = 2000  # the fit inverts a matrix with a row and a column per model
MAX_PAIRED_JUDGES = 200
MAX_AGREEMENT_CELLS = 50_000_000  # items × categories
MAX_CATEGORIES = 1_000
MAX_GRID_MODELS = 2_000
