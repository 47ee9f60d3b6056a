"""What one request may ask for, and how many may wait."""

MAX_BYTES = 32 << 20
MAX_PIXELS = 64_000_000
MAX_STEPS = 100
MAX_SAMPLES = 8
MAX_WAITING = 48  # requests in a replica, counting those that are running
KEPT_PHOTOGRAPHS, KEPT_PIXELS = 64, 2 * MAX_PIXELS  # in a replica's memory, for exo_id
RETRY_AFTER_SECONDS = 1
TOKEN = "FOURDIFF_SERVE_TOKEN"
