/* What the kernel and Python share. layout.py mirrors it, and a test compares the two. */
#pragma once

#define MAX_TRIGGERS 256
#define RUNTIME MAX_TRIGGERS /* stands for a trigger where a probe serves the whole process */
#define MAX_NESTED 4         /* calls of different triggers that one strand can be inside */
#define MAX_EVENTS 8
#define MAX_ARGUMENTS 5 /* the fields of a server that has both HTTP and RPCs */
#define MAX_LOADS 4
#define MAX_OPERAND_SETS 1024
#define ARGUMENT_BYTES 512
#define BUCKETS 27
#define STACK_BYTES 32768
#define KERNEL_FRAMES 48
#define DESCRIPTOR_BYTES 256
#define MAX_POLLED 4 /* of one poll()'s descriptors, those that are looked at */
#define MINUTE 60000000000ULL /* the window of a rate limit */

/* A strand is what makes calls: a thread, or a coroutine of process `id`. */
struct strand_key {
	u64 coroutine;
	u64 id;
};

#define WOKEN_BY_INTERRUPT 0xffffffff
#define WOKEN_BY_SCHEDULER 0xfffffffe /* a runtime's own, for a timer or its poller */

struct task {
	u32 tid;
	char name[16];
};

/* Running totals of a strand. A call's share is the difference between its end and its start. */
struct totals {
	u64 blocked, runnable;
	u64 records;
	u64 counts[MAX_EVENTS];
};

enum call_flag {
	CALL_FRAMED = 1,      /* it ends when its frame does */
	CALL_END_HIDDEN = 2,  /* it may return without hitting a probe */
	CALL_TAIL_PROBED = 4, /* it made a tail call, and its return address has a probe */
	CALL_FOLLOWED = 8,    /* Python knows of it, and must hear of its end */
	CALL_LEFT = 16,       /* an unwind passed it at `last_seen`, but it may yet go on */
	CALL_INNER = 32,      /* with `overdue`: it looks recursive, but the outer call may be over */
};

/* Up to `samples_late`, the start of a record of OpenTelemetry's thread context. */
struct thread_context {
	u8 trace_id[16], span_id[8];
	u8 valid, flags;
	u8 samples_late; /* its publisher leaves the sampled flag clear until it has decided */
};

enum tls_access { TLS_LOCAL_EXEC, TLS_INITIAL_EXEC, TLS_DESCRIPTOR, TLS_DYNAMIC };

/* Where a process keeps each thread's pointer to that record. */
struct context_source {
	u64 slot;
	s64 offset;
	u16 model, module_bytes, samples_late;
};

struct call_state {
	u64 start; /* 0 marks a free entry */
	u64 follow_at;
	u64 last_seen;
	s64 position; /* of the return address; for a coroutine, relative to the top of its stack */
	s64 landed;   /* where that unwind went, with CALL_LEFT */
	u64 return_address;
	u64 function;
	u32 trigger, flags;
	struct totals before;
	struct thread_context context;
};

struct call_key {
	struct strand_key strand;
	u64 start;
};

struct wait_state {
	u64 start; /* 0 while the strand runs */
	u64 woken;
	u64 earlier_blocked, earlier_runnable;
	struct task waker, ran_instead;
	u32 blocked;
	u32 slot; /* 1 + the index of the slot that holds its stack, or 0 */
	u32 throttled_periods, throttled;
	struct strand_key waker_key; /* where the waker's records can be found */
	u32 waker_pid;
	u32 listed; /* 1 + its place in `long_waits`, or 0 */
	u64 long_at;
};

enum descriptor_kind { DESCRIPTOR_NONE, DESCRIPTOR_SOCKET, DESCRIPTOR_STORAGE, DESCRIPTOR_OTHER };

struct descriptor {
	u8 kind, is_cut;
	u16 family, port, length;
	u8 name[DESCRIPTOR_BYTES]; /* an address, or a path's parts from the last to the first */
};

enum target_flag {
	TARGET_BLOCK_IO = 1,
	TARGET_FAULT = 2,
	TARGET_NOTHING = 4, /* it polls no descriptor, or none was ready */
	TARGET_SEVERAL = 8,
	TARGET_EPOLL = 16,
};

/* What a wait is for. */
struct wait_target {
	u64 flags;
	u64 files[MAX_POLLED];
	struct descriptor descriptor;
};

struct counter_state {
	u64 samples, next, records, place;
};

struct strand {
	struct strand_key key;
	u32 pid, tid;  /* in the agent's PID namespace */
	u64 coroutine; /* of a thread: the watched coroutine that it runs */
	u64 cpus;      /* bit `cpu % 64` for each ring that holds its records */
	u64 next_tick;
	u64 serving, serving_for; /* since when it may be in a request's turn, and of which trigger */
	u64 task_at; /* where its interpreter keeps the `task` of its records */
	u64 entry_ip, entry_sp; /* at its latest hit of an entry's probe */
	struct totals totals;
	struct wait_state wait;
	struct counter_state counters[MAX_EVENTS];
	struct call_state calls[MAX_NESTED];
	struct thread_context served_context; /* the span of the turn that it is `serving` */
};

enum record_kind { RECORD_TICK, RECORD_WAIT, RECORD_CALLERS, RECORD_COUNTER /* + its index */ };
/* For `followed`. A call's record may go to the holders' ring as well. */
enum ring_flag { RING_FOLLOWED = 1, RING_HOLDERS = 2, RING_HOLDERS_ONLY = 4 };
enum holder_event { HOLDER_RESUMING, HOLDER_WAKING };
enum record_data { DATA_MEMORY, DATA_CALLCHAIN, DATA_BRANCHES, DATA_MEMORY_AND_BRANCHES };

struct record_header {
	u64 time;
	struct strand_key key;
	u64 sequence;
	u32 pid, tid;
	u16 kind, data_kind;
	u16 data_bytes, kernel_bytes;
	u32 section_bytes; /* of an interpreter's frames, which follow the data */
	u32 followed;      /* tells that interpreter's program which ring to use */
	u64 period;
	u64 count; /* a counter's total before this sample; in the holders' ring, a time */
	s64 branch_index;
	u64 task; /* which task of an interpreter's event loop was running; 0 if none is known */
	struct wait_state wait;
	struct wait_target target;
	struct pt_regs regs;
};

struct stack_record {
	struct record_header header;
	/* The kernel's frames, then the user's stack, then room for a section. */
	u8 data[KERNEL_FRAMES * 8 + STACK_BYTES + PAGE_SIZE];
};

#define SECTION_BYTES 4096
#define MAX_INTERPRETERS 1024
#define INTERPRETER_WORDS 62
#define MAX_WALKERS 4
#define NOTE_SETS 2048
#define NOTE_WAYS 4
#define NOTE_BYTES 248

enum section_of { SECTION_TICK, SECTION_WAIT };

/* Of a process. The words mean what its runtime's program takes them to. */
struct interpreter_entry {
	u64 walker;
	u64 bias; /* add it to a link-time address */
	u64 words[INTERPRETER_WORDS];
};

struct note {
	u64 pid;
	u8 data[NOTE_BYTES];
};

struct note_set {
	u64 keys[NOTE_WAYS], used[NOTE_WAYS];
	struct note notes[NOTE_WAYS];
};

struct trigger_config {
	u64 threshold;
	u64 follow_after;
	u64 per_minute; /* 0 for no limit */
	u64 reports_hangs;
};

/* How much of its rate limit, and of its share of the event ring, a trigger has used. */
struct quota {
	u64 minute_start, used;
	u64 drain, unread; /* endings sent since Python last emptied the ring */
};

struct statistics {
	u64 calls, rate_limited, queue_full, total_duration;
	u64 buckets[BUCKETS];
};

/* A threshold that no call reaches. Waits are recorded as for a threshold of 0. */
#define LEARNING 0x2000000000000000ULL
#define MAX_MEASURED_TRIGGERS 64
#define LENGTH_UNIT 16 /* nanoseconds */
#define LENGTH_BITS 7
#define LENGTH_BUCKETS 4096

struct call_lengths {
	u64 longest;
	u32 counts[LENGTH_BUCKETS];
};

struct normal_sampler {
	u64 since, seen, taken; /* this second: its start, its fast calls and its samples */
	u64 rate;               /* fast calls a second, before that */
	u64 total;
};

struct attachment_key {
	u32 pid, trigger;
};

struct attachment_state {
	u64 since; /* older calls belong to probes that are gone */
	u64 overdue;
};

struct hits {
	u64 calls, slow_calls, emulated, stepped;
};

struct return_key {
	u32 pid, trigger;
	u64 address;
};

struct argument_key {
	struct strand_key strand;
	u64 trigger;
};

/* Start from a register, or from 0; add and load `loads` times; then add the last offset. */
struct operand_fetch {
	s64 offsets[MAX_LOADS + 1];
	s8 sizes[MAX_LOADS]; /* of each load */
	s8 word;             /* index into pt_regs, or -1 */
	s8 register_size;
	u8 loads;
	u8 kind;
	s8 length_word; /* with OPERAND_COUNTED */
	u8 moment;
};
/* A counted string is a pointer and a length: in two registers, or at an address. */
enum operand_kind {
	OPERAND_NONE,
	OPERAND_INTEGER,
	OPERAND_STRING,
	OPERAND_COUNTED,
	OPERAND_COUNTED_AT,
	OPERAND_REPLY, /* a runtime reads it, and the offsets mean what that takes them to */
};
/* With MOMENT_END, the registers are the entry's and the memory is the end's. */
enum operand_moment { MOMENT_ENTRY, MOMENT_END, MOMENT_RESULT };

struct operands {
	struct operand_fetch each[MAX_ARGUMENTS];
};

enum event_kind { EVENT_NEARING, EVENT_ENDED, EVENT_ARGUMENTS, EVENT_TAIL_CALL, EVENT_REQUEST };
enum end_reason { RETURNED, UNWOUND, EXITED, SNAPSHOT };
enum verdict { FAST, SLOW, RATE_LIMITED };
enum ending_flag {
	END_ESTIMATED = 1,
	END_UNCONFIRMED = 2, /* the frame that ended may have been another function's */
	END_SAMPLED = 4,     /* a fast call, to learn from */
};

/* One of the strand's calls is nearing its threshold. */
struct nearing_event {
	u64 kind;
	struct strand_key key;
};

/* A tail call will return to an address that has no probe. With 0, a call was not direct. */
struct tail_call_event {
	u64 kind;
	struct return_key place;
};

struct ending {
	u64 kind;
	struct strand_key key;
	u64 time, cpus;
	u64 sent; /* a record may come between `time` and this */
	u32 pid;
	struct task thread;
	u16 outcome, verdict;
	u32 flags;
	struct call_state call;
	struct totals after;
};

struct arguments {
	u64 kind;
	struct strand_key strand;
	u64 trigger;
	u64 unfinished;     /* the set of operands, while any waits for the call's end */
	u64 sp, stack_base; /* at the entry */
	s64 lengths[MAX_ARGUMENTS]; /* negative where the memory could not be read */
	u8 values[MAX_ARGUMENTS][ARGUMENT_BYTES];
};

/* What has been seen of a process's polls. */
enum polling { POLLING_EPOLL = 1, POLLING_POLL = 2, POLLING_SHARED = 4 };

enum loss {
	LOST_STRAND,
	LOST_NESTED,
	LOST_SLOT,
	LOST_END,
	LOST_EVENT,
	LOST_UNCONFIRMED,
	LOSSES
};

/* Each load of a program gets its own constant, and the verifier drops what that rules out. */
#define CONSTANT_PLACEHOLDER 0x7a11511a9c0457ULL
#define SITE_TRIGGER(site) ((u32)(site) & 0xff)
#define SITE_DISTANCE(site) ((site) >> 16 & 0xff) /* from the function's start, or a return address */
#define SITE_CONDITION(site) SITE_DISTANCE(site)  /* at an exit: 1 + its branch's, or 0 */
#define SITE_FRAME(site) ((site) >> 24 & 0xffffff)
#define SITE_OPERANDS(site) ((u32)((site) >> 48) % MAX_OPERAND_SETS)
/* At an entry, if only direct calls' ends have probes: 1 + the bytes from their target to its start. */
#define SITE_DIRECT_CALLS(site) ((site) >> 58)
enum site_flag {
	SITE_EMULATED = 1 << 8,
	SITE_COROUTINE = 1 << 9,
	SITE_FRAMED = 1 << 10,
	SITE_LOOPS = 1 << 11,
	SITE_SNAPSHOT = 1 << 12,
	SITE_BREAKPOINT = 1 << 13,
	SITE_JOINS = 1 << 14, /* a hit inside a call is part of that call */
	SITE_FROM_FRAME_POINTER = 1 << 15, /* its frame counts from there, not the stack pointer */
};
