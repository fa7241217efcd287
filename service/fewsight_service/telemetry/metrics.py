"""Everything that /metrics reports. No label holds an id or a user's text."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

# From a GPU's answer to a large upload.
SECONDS = (
    *(0.0005, 0.001, 0.002, 0.004, 0.007, 0.01, 0.015, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5),
    *(1, 2.5, 5, 10, 30, 60, 120, 300, 900),
)
SHARES = (0.01, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99, 1)

# Requests
REQUEST_SECONDS = Histogram(
    "fewsight_request_duration_seconds",
    "Time to answer, by route template. Status 499: the client left.",
    ["route", "http_method", "status"],
    buckets=SECONDS,
)
PENDING = Gauge("fewsight_pending_requests", "Requests admitted and not yet answered.", ["kind"])
PENDING_LIMIT = Gauge("fewsight_pending_requests_limit", "Pending requests past which it is a 429.", ["kind"])
REFUSALS = Counter("fewsight_refusals_total", "Requests refused for want of capacity.", ["reason"])
REFUSAL_REASONS = ("overloaded", "quota_exceeded", "rebuilding", "store_full", "store_unavailable")

# Work
STEP_SECONDS = Histogram(
    "fewsight_step_duration_seconds",
    "Time in one step: decode and queue per image, encode per batch, fit, predict, store per Redis call.",
    ["step"],
    buckets=SECONDS,
)
STEPS = ("decode", "queue", "encode", "fit", "predict", "store")
FITS_RUNNING = Gauge("fewsight_fits_running", "Fits that a worker process has been given.")
FIT_FAILURES = Counter(
    "fewsight_fit_failures_total", "Fits whose process died, or that passed the limit of memory.", ["reason"]
)
BATCH_SIZE = Histogram(
    "fewsight_batch_size", "Images per encoder call.", buckets=(1, 2, 4, 8, 16, 32, 64, 128)
)
QUEUE_DEPTH = Gauge(
    "fewsight_queue_depth", "Items waiting for a thread: decode, encode, predict or fit.", ["queue"]
)
ENCODER_BUSY = Counter(
    "fewsight_encoder_busy_seconds_total",
    "Encoder time divided by its streams: the rate is the share of its capacity in use.",
)
IMAGES_ENCODED = Counter("fewsight_images_encoded_total", "Images embedded.", ["purpose"])
CACHE_LOOKUPS = Counter(
    "fewsight_cache_lookups_total",
    "Look-ups of fitted states in this replica (state) and in Redis (stored_state), and of patches.",
    ["cache", "result"],
)
CACHE_BYTES = Gauge("fewsight_cache_bytes", "Memory held by this replica's caches.", ["cache"])

# The model
MODEL_INFO = Gauge("fewsight_model_info", "The checkpoint served.", ["fingerprint", "backbone", "device"])
PREDICTIONS = Counter("fewsight_predictions_total", "Queries answered.", ["method", "stage"])
EFFORTS = Counter(
    "fewsight_prediction_efforts_total", "Queries answered at a glance, or by the full look.", ["effort"]
)
UNKNOWNS = Counter("fewsight_unknown_predictions_total", "Queries flagged as unknown.", ["method"])
CONFIDENCE = Histogram("fewsight_confidence", "The chance that a label is right.", ["method"], buckets=SHARES)
RELIABILITY = Histogram(
    "fewsight_reliability",
    "Tau: the global stage's top probability over its second.",
    ["method"],
    buckets=(1.1, 1.25, 1.5, 2, 3, 5, 10, 30, 100, 1_000, 10_000),
)
DRIFTING = Gauge(
    "fewsight_drifting_episodes", "Episodes that this replica served in the last hour, and that drift."
)
SUPPORT_IMAGES = Counter("fewsight_support_images_total", "Support images added.")
SUSPECT_IMAGES = Counter("fewsight_suspect_support_images_total", "Support images found suspect when added.")

# The store. Every replica reports the same Redis, so aggregate these with max or min.
STORE_UP = Gauge("fewsight_store_up", "1 if Redis answers and is set not to evict.")
STORE_MEMORY = Gauge("fewsight_store_memory_bytes", "Redis's used_memory; in a cluster, the fullest node's.")
STORE_MEMORY_LIMIT = Gauge("fewsight_store_memory_limit_bytes", "That server's maxmemory, or 0 for none.")

# These have series only on CUDA.
GPU_MEMORY = Gauge("fewsight_gpu_memory_bytes", "Memory in use on the GPU, by any process.", ["device"])
GPU_MEMORY_LIMIT = Gauge("fewsight_gpu_memory_limit_bytes", "The GPU's memory.", ["device"])
GPU_UTILIZATION = Gauge("fewsight_gpu_utilization_ratio", "The share of time that a kernel ran.", ["device"])


def start_at_zero(methods: tuple[str, ...]) -> None:
    """A series that first appears at 1 has no rate, so the first event would be missed."""
    for reason in REFUSAL_REASONS:
        REFUSALS.labels(reason)
    for step in STEPS:
        STEP_SECONDS.labels(step)
    for reason in ("died", "too_large"):
        FIT_FAILURES.labels(reason)
    for queue in ("decode", "encode", "predict", "fit"):
        QUEUE_DEPTH.labels(queue)
    for purpose in ("query", "glance", "support", "rebuild", "study", "second", "words"):
        IMAGES_ENCODED.labels(purpose)
    for cache in ("state", "stored_state", "patches"):
        for result in ("hit", "miss"):
            CACHE_LOOKUPS.labels(cache, result)
    for effort in ("glance", "full"):
        EFFORTS.labels(effort)
    for method in methods:
        for by_method in (UNKNOWNS, CONFIDENCE, RELIABILITY):
            by_method.labels(method)
        for stage in ("global", "local"):
            PREDICTIONS.labels(method, stage)
