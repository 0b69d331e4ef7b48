/* The maps. bcc rewrites only its main file, so the loader joins the .c files into one. */
#include <uapi/linux/ptrace.h>
#include "layout.h"

/* Written by Python. */
BPF_ARRAY(triggers, struct trigger_config, MAX_TRIGGERS);
BPF_HASH(attachments, struct attachment_key, struct attachment_state, 32768);
BPF_HASH(always_recorded, u32, u32, 8192);
/* The child of `tailsnap run` shares libc with its program, but is not it until it calls exec. */
BPF_ARRAY(held_child, u32, 1);
BPF_ARRAY(drains, u64, 1); /* how often it has emptied `events` */
BPF_ARRAY(operand_sets, struct operands, MAX_OPERAND_SETS);

/* Written here. */
BPF_HASH(strands, struct strand_key, struct strand, 8192);
BPF_PERCPU_HASH(probe_hits, struct attachment_key, struct hits, 32768);
BPF_ARRAY(quotas, struct quota, MAX_TRIGGERS);
BPF_PERCPU_ARRAY(trigger_statistics, struct statistics, MAX_TRIGGERS);
BPF_ARRAY(losses, u64, LOSSES);
/* The attachment's `since`, which is even; Python adds 1 once the address has its probe. */
BPF_TABLE("lru_hash", struct return_key, u64, return_probes, 4096);
/* Such a table is allocated whole, so Python puts it in place once a probe has operands. */
BPF_TABLE("lru_hash", struct argument_key, struct arguments, call_arguments, 2048);
BPF_ARRAY_OF_MAPS(argument_tables, "call_arguments", 1);

/* A hung call is counted by whoever puts it here first: Python, or an ending that has no room. */
BPF_TABLE("lru_hash", struct call_key, u32, counted_calls, 8192);

/* For programs on perf events, which the kernel never nests. */
BPF_ARRAY(scratch, struct stack_record, POSSIBLE_CPUS);
BPF_ARRAY(zeros, struct stack_record, 1);

/* Fast calls fill the first ring. They cannot overwrite the records of followed calls. */
BPF_PERF_OUTPUT(recent_ring);
BPF_PERF_OUTPUT(followed_ring);
BPF_PERF_OUTPUT(holder_ring); /* see holders.c */
BPF_RINGBUF_OUTPUT(events, 1024);

static u64 constant(void)
{
	u64 value;

	asm volatile("%0 = %1 ll" : "=r"(value) : "i"(CONSTANT_PLACEHOLDER));
	return value;
}

/* Keeps the compiler from moving a bounds check away from where the verifier needs it. */
#define OPAQUE(variable) asm volatile("" : "+r"(variable))

static u64 smaller(u64 a, u64 b)
{
	return a < b ? a : b;
}

static u64 larger(u64 a, u64 b)
{
	return a > b ? a : b;
}

static void lose(u32 reason)
{
	u64 *count = losses.lookup(&reason);

	if (count)
		lock_xadd(count, 1);
}

static u32 *held_pid(void)
{
	u32 first = 0;

	return held_child.lookup(&first);
}

static bool is_held(u32 pid)
{
	u32 *held = held_pid();

	return held && *held == pid;
}

static void *zeroed(void)
{
	u32 first = 0;

	return zeros.lookup(&first);
}

/* 0 where the address cannot be read. */
static u64 kernel_word(u64 address)
{
#ifdef READ_ONLY_CAST
	/* The verifier makes this call a move, and lets a load through its result fault. */
	volatile u64 *(*cast)(u64, u32) = (void *)READ_ONLY_CAST;

	return *cast(address, WORD_HOLDER);
#else
	u64 word = 0;

	bpf_probe_read_kernel(&word, sizeof(word), (void *)address);
	return word;
#endif
}

static u64 user_word(u64 address)
{
	u64 word = 0;

	bpf_probe_read_user(&word, sizeof(word), (void *)address);
	return word;
}
