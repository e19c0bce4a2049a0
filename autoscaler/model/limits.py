"""How much input is accepted. docs/reference/formats.md lists these for users."""

MAX_FILE_BYTES = 16 * 2**20
MAX_BODY_BYTES = 16 * 2**20
MAX_NESTING = 32
MAX_VALUES = 1_000_000  # in one file, with every alias expanded
MAX_TYPES = 5_000
MAX_SHAPES = 20_000
MAX_LISTED_BUNDLES = 200_000  # written out one by one, without a count
MAX_RESOURCE_NAMES = 200  # in one bundle or type
MAX_LABELS = 100
MAX_COUNT = 10**9
MAX_NODES = 200_000
MAX_REQUESTS = 10_000
MAX_NAME_LENGTH = 200
MAX_AMOUNT = 10**14  # in fixed point this still fits 64 bits
MAX_PRICE = 10**9
MAX_SECONDS = 10 * 365 * 86400
