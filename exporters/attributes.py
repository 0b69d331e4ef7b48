"""The names of spans and of their attributes. They are public, and docs/traces.md explains them."""

# Spans that are no function.
BLOCKED = "[blocked]"
RUNNABLE = "[runnable]"
UNTRACED = "[untraced]"
DECODE_ERROR = "[decode error]"
OTHER = "[other]"
TURN = "event loop turn"  # a root
QUEUED = "[queued]"
OTHER_WORK = "[other work]"

# From OpenTelemetry's semantic conventions.
CODE_FUNCTION = "code.function.name"
CODE_FILE = "code.file.path"
CODE_LINE = "code.line.number"
CODE_STACKTRACE = "code.stacktrace"
THREAD_ID = "thread.id"
THREAD_NAME = "thread.name"
HTTP_METHOD = "http.request.method"
HTTP_METHOD_ORIGINAL = "http.request.method_original"
HTTP_STATUS = "http.response.status_code"
RPC_METHOD = "rpc.method"
DB_OPERATION = "db.operation.name"
PEER_ADDRESS = "network.peer.address"
SERVER_PORT = "server.port"
URL_PATH = "url.path"
DISTRO_NAME = "telemetry.distro.name"

# On the root span.
TRIGGER = "tailsnap.trigger"
THRESHOLD = "tailsnap.threshold_ns"
THRESHOLD_QUANTILE = "tailsnap.threshold_quantile"  # such as 0.99, if the threshold is learned
MODE = "tailsnap.mode"
CALLGRAPH = "tailsnap.callgraph"
OUTCOME = "tailsnap.outcome"
END_ESTIMATED = "tailsnap.end_estimated"
COVERAGE = "tailsnap.coverage"
TIME_ON_CPU = "tailsnap.time.on_cpu_ns"
TIME_BLOCKED = "tailsnap.time.blocked_ns"
TIME_RUNNABLE = "tailsnap.time.runnable_ns"
TIME_UNKNOWN = "tailsnap.time.unknown_ns"
DECODE_PROBLEM = "tailsnap.decode_error"
UNREADABLE_ATTRIBUTES = "tailsnap.unreadable_attributes"
PARENT_SOURCE = "tailsnap.parent.source"
INVALID_TRACEPARENT = "tailsnap.invalid_traceparent"
CAUSE_FUNCTION = "tailsnap.cause.function"
CAUSE_KIND = "tailsnap.cause.kind"
CAUSE_TIME = "tailsnap.cause.time_ns"  # of that kind, in that function, in this call
CAUSE_NORMAL = "tailsnap.cause.normal_ns"  # the same in a normal call; absent with too few of them
NORMAL_CALLS = "tailsnap.normal_calls"
ESTIMATED_EVENTS = "tailsnap.estimated_events"  # counters that shared a register, space-separated

# On any span.
NORMAL = "tailsnap.normal_ns"  # absent with too few normal calls
INTERNAL = "tailsnap.internal"  # true, or absent
DURATION = "tailsnap.duration_ns"
ESTIMATED = "tailsnap.estimated"
INFERRED = "tailsnap.inferred"
FOLDED = "tailsnap.folded"
INFERRED = "tailsnap.inferred"  # a rule of thumb tied it to this request
CALLS = "tailsnap.calls"
SAMPLES = "tailsnap.samples"
EVENT_PREFIX = "tailsnap.event."  # and then a counter's name

# On [blocked] and [runnable].
WAIT_SYSCALL = "tailsnap.wait.syscall"
WAIT_WAKER = "tailsnap.wait.waker"
WAIT_REASON = "tailsnap.wait.reason"
WAIT_PEER = "tailsnap.wait.peer"
WAIT_WAKER_STACK = "tailsnap.wait.waker_stack"
WAIT_WAKER_STATE = "tailsnap.wait.waker_state"
WAIT_RAN_INSTEAD = "tailsnap.wait.ran_instead"

# An attribute outside these is an argument that a trigger captured.
NAMESPACES = ("tailsnap.", "code.", "thread.")
