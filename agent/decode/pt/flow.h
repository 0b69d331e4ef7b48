/* The packet decoder's state, and the code that it walks, as Python describes it block by block. */
#pragma once

#include "branch.h"

/* How a block ends. */
enum {
	NO_CODE = 1, /* its bytes are missing, or are no instruction */
	ALWAYS,      /* a direct jump, or running on into the next block */
	DIRECT_CALL,
	CONDITIONAL,
	INDIRECT_JUMP,
	INDIRECT_CALL,
	NEAR_RETURN,
	FAR, /* system calls, traps and their returns */
};

struct block {
	uint64_t start, last, next, target; /* `last` is where its final instruction begins */
	uint64_t code;                      /* as in a branch to `start`, without a kind */
	int32_t space, ending;
};

struct blocks {
	PyObject *describe;
	struct block *slots; /* open addressing; an empty slot has no ending */
	size_t size, used;
};

enum { RETURN_STACK = 64 };  /* as deep as the CPU's own, for compressed returns */
enum { MAX_UNTRACED = 1024 }; /* more blocks than this without a packet are an endless loop */
enum { OVERFLOWED, MISSING_CODE, BAD_PACKET, MISMATCH, PROBLEMS };

/* From `time` on, the buffer belongs to another thread or its code has changed. */
struct turn {
	int64_t time, space;
};

struct walker {
	PyObject_HEAD
	Py_buffer data, turn_data;
	struct pt_query_decoder *decoder;
	bool more; /* the buffer has not ended */
	int status;
	struct blocks blocks;
	struct vector branches, starts;
	Py_ssize_t problems[PROBLEMS];
	bool failed; /* an exception is set */

	const struct turn *turns;
	Py_ssize_t turn, turn_count;
	uint64_t time_mult, time_zero, reference, tsc;
	unsigned int time_shift;
	int64_t now;

	bool walking;       /* else packets are skimmed for an address */
	struct block block; /* the next to run */
	uint64_t returns[RETURN_STACK];
	unsigned int return_top, return_count;

	uint64_t interrupted; /* the user instruction that tracing stopped at, or 0 */
	int stepping;         /* packets used since then by code without a file, plus one */
	bool kernel;          /* the packets being skimmed are the kernel's */
	bool missing;         /* or those of user code without a file, which is already counted */
	int last_problem;
};

#pragma GCC visibility push(hidden)
/* Returns false with an exception set. */
bool find_block(struct blocks *blocks, int32_t space, uint64_t start, struct block *found);

struct block block_at(struct walker *walker, uint64_t address);
void push_return(struct walker *walker, uint64_t address);
uint64_t pop_return(struct walker *walker);
void lose(struct walker *walker, int problem);
void stop(struct walker *walker, uint64_t address, bool interrupted);
void branch_to(struct walker *walker, int kind, struct block block);
bool turn_is_over(const struct walker *walker);
void resume(struct walker *walker, uint64_t address);
void transfer(struct walker *walker, uint64_t source, uint64_t target, bool interrupted);
bool follow_direct(struct walker *walker);
void walk_to(struct walker *walker, uint64_t address);
void walk_to_filter(struct walker *walker, uint64_t target);
#pragma GCC visibility pop
