/*
 * CPython's frames. A code object may be freed, and its memory reused, before a record is decoded.
 * So a frame is recorded as a hash of its function's name, file and line, and those go in a note.
 */

#define PY_FRAMES 216
#define PY_THREADS 256
#define PY_GIL_BYTES 208 /* struct _gil_runtime_state, which holds every futex of the GIL */
#define PY_GIL_HOLDER 8
#define PY_GIL_LOCKED 16
#define PY_TYPE 8
#define PY_TYPE_NAME 24
#define PY_CODE_NAME 0x65646f63 /* "code" */
#define PY_STRING_LENGTH 2      /* in words */
#define PY_STRING_STATE 4
#define PY_COMPACT 0x20
#define PY_ASCII 0x40
#define PY_ENTRY_OWNER 3 /* from this value up, a frame only marks an entry from C */
#define PY_CONTEXT_ENTERED 40
#define PY_CUT 0x80
#define PY_MULTIPLIER 0x9e3779b97f4a7c15ULL

/* The process's words, as `Offsets` in the agent's cpython/offsets.py explains them. */
struct py_offsets {
	u64 interpreters, shared_gil;
	u64 interpreter_next, interpreter_threads, interpreter_gil, interpreter_collecting;
	u64 thread_next, thread_interpreter, thread_id, thread_frame, thread_cframe;
	u64 cframe_frame, cframe_previous;
	u64 frame_code, frame_previous, frame_owner, frame_is_entry;
	u64 code_file, code_name, code_line;
	u64 ascii_text, compact_text;
	u64 thread_context;
};

struct py_text {
	u8 bytes;
	u8 width; /* of a character, with PY_CUT; 0 when the string could not be read */
};

struct py_function {
	u8 file[144]; /* its end */
	u8 name[96];  /* its start */
	u32 line;
	struct py_text file_text, name_text;
};

struct py_frame {
	u64 function; /* the key of its note; 0 for a frame that only marks an entry */
	u64 place;    /* where C entered the interpreter, an address in that native frame; else 0 */
};

enum py_flag { PY_WHOLE = 1, PY_COLLECTING = 2, PY_GIL_WAIT = 4, PY_HOLDER_COLLECTING = 8 };

struct py_section {
	u32 flags;
	u16 own, total; /* the thread's own frames come first, then the GIL's holder's */
	struct task holder;
	u32 unused;
	struct py_frame frames[PY_FRAMES];

	/* Not sent. The verifier does not follow what is kept here, and so has few states to try. */
	u64 frame, cframe, holder_frame, code_type, file, file_hash;
	union {
		struct py_function function;
		u64 function_words[NOTE_BYTES / 8];
	};
	u8 object[256 + 8];
};
_Static_assert(sizeof(struct py_section) <= SECTION_BYTES, "the section must fit");
_Static_assert(sizeof(struct py_function) == NOTE_BYTES, "a function must fill a note");

#define PY_FIELD(type, section, offset) (*(type *)((section)->object + (u8)(offset)))
#define PY_FORGET() asm volatile("" ::: "memory")

static u64 py_gil(struct py_offsets *at, u64 bias, u64 interpreter)
{
	return at->shared_gil ? bias + at->shared_gil : user_word(interpreter + at->interpreter_gil);
}

static u64 py_gil_holder(u64 gil)
{
	return (u32)user_word(gil + PY_GIL_LOCKED) == 1 ? user_word(gil + PY_GIL_HOLDER) : 0;
}

static u64 py_current_frame(struct py_offsets *at, u64 thread)
{
	if (at->thread_cframe)
		return user_word(user_word(thread + at->thread_cframe) + at->cframe_frame);
	return user_word(thread + at->thread_frame);
}

/* A thread's ID is its pthread_t. It may have a state in each interpreter, but runs only one. */
static u64 py_this_thread(struct py_offsets *at, u64 bias)
{
	u64 self = thread_pointer(), interpreter = user_word(bias + at->interpreters);
	u64 thread = py_gil_holder(py_gil(at, bias, interpreter));

	if (user_word(thread + at->thread_id) == self)
		return thread;
	thread = user_word(interpreter + at->interpreter_threads);
#pragma nounroll
	for (int i = 0; i < PY_THREADS; i++) {
		if (!thread) {
			if (!(interpreter = user_word(interpreter + at->interpreter_next)))
				return 0;
			thread = user_word(interpreter + at->interpreter_threads);
		} else if (user_word(thread + at->thread_id) == self && py_current_frame(at, thread)) {
			return thread;
		} else {
			thread = user_word(thread + at->thread_next);
		}
	}
	return 0;
}

static void py_describe_thread(struct task *description, u64 pthread)
{
	u64 first = bpf_get_current_task() + OFFSET_task_struct_thread_node, node = first, task = 0;

#pragma nounroll
	for (int i = 0; i < PY_THREADS && !task && (node = kernel_word(node)) != first; i++)
		if (thread_pointer_of(node - OFFSET_task_struct_thread_node) == pthread)
			task = node - OFFSET_task_struct_thread_node;
	if (task)
		describe_task(description, task);
}

static void py_check_gil(struct py_section *section, struct stack_record *record,
			 struct py_offsets *at, u64 bias, u64 thread)
{
	u64 interpreter = user_word(thread + at->thread_interpreter);
	u64 gil = py_gil(at, bias, interpreter), holder = py_gil_holder(gil);
	bool collecting = (u32)user_word(interpreter + at->interpreter_collecting) == 1;

	if (holder == thread && collecting)
		section->flags = PY_COLLECTING;
	if (constant() != SECTION_WAIT || awaited_futex(&record->header.regs) - gil >= PY_GIL_BYTES)
		return;
	section->flags |= PY_GIL_WAIT;
	if (!holder || holder == thread)
		return;
	if (collecting)
		section->flags |= PY_HOLDER_COLLECTING;
	section->holder_frame = py_current_frame(at, holder);
	py_describe_thread(&section->holder, user_word(holder + at->thread_id));
}

static struct py_text py_read_text(u8 *into, u64 room, bool keep_end, struct py_offsets *at, u64 string)
{
	u64 header[PY_STRING_STATE + 1], state, width, bytes, kept;

	bpf_probe_read_user(header, sizeof(header), (void *)string);
	state = header[PY_STRING_STATE];
	width = state >> 2 & 7;
	bytes = header[PY_STRING_LENGTH] * width;
	string += (&at->ascii_text)[(~state & PY_ASCII) / PY_ASCII];
	kept = smaller(bytes, room);
	OPAQUE(kept);
	if (!(state & PY_COMPACT) || kept > room ||
	    bpf_probe_read_user(into, kept, (void *)(string + (keep_end ? bytes - kept : 0))))
		return (struct py_text){0};
	return (struct py_text){kept, width | ((kept - bytes) >> 63) * PY_CUT};
}

static u64 py_hash(u64 hash, u64 *words, int count)
{
#pragma unroll
	for (int i = 0; i < count; i++) {
		hash = (hash ^ words[i]) * PY_MULTIPLIER;
		hash ^= hash >> 32;
	}
	return hash;
}

/* The key of the code object's note; 0 if it is no code object. */
static u64 py_note(struct py_section *section, struct py_offsets *at, u64 code, u32 pid, u64 now)
{
	const int file_words = sizeof(section->function.file) / 8;
	struct py_function *function = &section->function;
	u64 size = at->code_name + 8, key, type;
	struct note *note;

	OPAQUE(size);
	if (size > sizeof(section->object) || bpf_probe_read_user(section->object, size, (void *)code))
		return 0;
	/* By name, because a copy relocation may have moved the type. */
	if ((type = *(u64 *)(section->object + PY_TYPE)) != section->code_type) {
		if (user_word(user_word(type + PY_TYPE_NAME)) << 24 >> 24 != PY_CODE_NAME)
			return 0;
		section->code_type = type;
	}
	PY_FORGET();
	if (PY_FIELD(u64, section, at->code_file) != section->file) {
		section->file = PY_FIELD(u64, section, at->code_file);
		__builtin_memset(section->function_words, 0, sizeof(function->file));
		function->file_text =
			py_read_text(function->file, sizeof(function->file), true, at, section->file);
		section->file_hash = py_hash(pid, section->function_words, file_words);
	}
	PY_FORGET();
	__builtin_memset(section->function_words + file_words, 0, sizeof(function->name));
	function->line = PY_FIELD(u32, section, at->code_line);
	function->name_text = py_read_text(function->name, sizeof(function->name), false, at,
					   PY_FIELD(u64, section, at->code_name));
	PY_FORGET();
	key = py_hash(section->file_hash, section->function_words + file_words,
		      NOTE_BYTES / 8 - file_words);
	if ((note = new_note(pid, key, now)))
		bpf_probe_read_kernel(note->data, NOTE_BYTES, function);
	return key;
}

/* Fills `out` from the frame that the walk is at, and moves on to its caller. */
static bool py_step(struct py_section *section, struct py_frame *out, struct py_offsets *at, u32 pid,
		    u64 now)
{
	u64 size = at->frame_owner + 1, frame = section->frame;

	OPAQUE(size);
	if (size > sizeof(section->object) || bpf_probe_read_user(section->object, size, (void *)frame))
		return false;
	*out = (struct py_frame){0};
	section->frame = PY_FIELD(u64, section, at->frame_previous);
	if (PY_FIELD(u8, section, at->frame_owner) >= PY_ENTRY_OWNER) {
		out->place = frame;
		return true;
	}
	if (at->frame_is_entry && PY_FIELD(u8, section, at->frame_is_entry)) {
		out->place = section->cframe;
		section->cframe = user_word(section->cframe + at->cframe_previous);
	}
	PY_FORGET();
	/* From 3.14, the low bit tells how the reference is counted. */
	out->function = py_note(section, at, PY_FIELD(u64, section, at->frame_code) & ~1ULL, pid, now);
	return out->function;
}

/* asyncio enters a task's own `Context` for each of its steps. A thread's default is never entered. */
static void py_note_task(struct stack_record *record, u64 context_at)
{
	u64 context = user_word(context_at);
	struct strand *strand;

	if (!context || !(u32)user_word(context + PY_CONTEXT_ENTERED) || !(strand = this_thread(false)))
		return;
	record->header.task = context;
	strand->task_at = context_at;
}

int walk_cpython(void *ctx)
{
	struct stack_record *record = section_record();
	u64 thread, now = bpf_ktime_get_ns();
	struct interpreter_entry *interpreter;
	struct py_section *section;
	struct py_offsets *at;

	if (!record)
		return 0;
	if (!(interpreter = interpreter_of(record)))
		return end_section(ctx, record, 0);
	at = (struct py_offsets *)interpreter->words;
	if (!(thread = py_this_thread(at, interpreter->bias)))
		return end_section(ctx, record, 0);
	section = section_of(record);
	__builtin_memset(section, 0, __builtin_offsetof(struct py_section, frames));
	section->frame = py_current_frame(at, thread);
	section->cframe = user_word(thread + at->thread_cframe);
	section->holder_frame = 0;
	section->code_type = section->file = 1; /* no object's address */
	py_note_task(record, thread + at->thread_context);
	py_check_gil(section, record, at, interpreter->bias, thread);
#pragma nounroll
	for (u32 i = 0; i < PY_FRAMES; i++) {
		PY_FORGET();
		if (!section->frame) {
			section->flags |= PY_WHOLE;
			section->frame = section->holder_frame;
			section->holder_frame = 0;
		}
		PY_FORGET();
		if (!section->frame || !py_step(section, &section->frames[i], at, record->header.pid, now))
			break;
		PY_FORGET();
		section->total++;
		section->own += ~section->flags & PY_WHOLE;
	}
	PY_FORGET();
	return end_section(ctx, record, __builtin_offsetof(struct py_section, frames) +
						section->total * sizeof(struct py_frame));
}
