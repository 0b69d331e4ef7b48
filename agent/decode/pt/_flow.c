/* Turns one buffer of Intel PT packets into branch records.
 *
 * libipt's query decoder reads the packets, keeps the time and works around the CPU's errata. The
 * walk through the code is ours, because libipt's own walkers open files by path, and after missing
 * code skip to the next PSB, kilobytes on, where we go on at the next packet with an address.
 */
#include "flow.h"

#include <intel-pt.h>

static void read_time(struct walker *walker)
{
	uint64_t tsc;
	if (pt_qry_time(walker->decoder, &tsc, NULL, NULL) < 0 || tsc == walker->tsc)
		return;
	walker->tsc = tsc;
	/* Packets hold 56 bits. Take the full value that lies nearest to the reference. */
	if (walker->reference)
		tsc = walker->reference + ((int64_t)((tsc - walker->reference) << 8) >> 8);
	walker->now = walker->time_zero +
		      (uint64_t)((unsigned __int128)tsc * walker->time_mult >> walker->time_shift);
}

static void on_event(struct walker *walker)
{
	struct pt_event event;
	walker->status = pt_qry_event(walker->decoder, &event, sizeof(event));
	if (walker->status < 0)
		return;
	uint64_t source = 0;
	if (event.type == ptev_async_disabled)
		walk_to(walker, source = event.variant.async_disabled.at);
	else if (event.type == ptev_async_branch)
		walk_to(walker, source = event.variant.async_branch.from);
	else if (event.type == ptev_disabled && event.ip_suppressed)
		walk_to(walker, 0);
	else if (event.type == ptev_disabled)
		walk_to_filter(walker, event.variant.disabled.ip);
	else if (event.type == ptev_overflow)
		lose(walker, OVERFLOWED); /* before the clock moves on, as the loss began earlier */
	read_time(walker);
	if (!walker->walking && source && block_at(walker, source).ending != NO_CODE)
		resume(walker, source);

	switch (event.type) {
	case ptev_disabled:
		stop(walker, walker->block.last, false);
		break;
	case ptev_async_disabled:
		stop(walker, source, true);
		break;
	case ptev_async_branch:
		if (!event.ip_suppressed)
			transfer(walker, source, event.variant.async_branch.to, true);
		else
			stop(walker, source, true);
		break;
	case ptev_enabled:
		if (!walker->walking || !event.status_update)
			transfer(walker, walker->block.start, event.variant.enabled.ip, false);
		break;
	case ptev_overflow:
		if (!event.ip_suppressed)
			resume(walker, event.variant.overflow.ip);
		else
			stop(walker, 0, false);
		break;
	case ptev_exec_mode: /* each PSB repeats the mode, with the current address */
		if (!walker->walking && event.status_update && !event.ip_suppressed)
			resume(walker, event.variant.exec_mode.ip);
		break;
	case ptev_tsx:
		if (!walker->walking && !event.ip_suppressed)
			resume(walker, event.variant.tsx.ip);
		break;
	default:
		break;
	}
}

static void skim(struct walker *walker)
{
	int taken;
	uint64_t target;
	walker->status = pt_qry_cond_branch(walker->decoder, &taken);
	bool addressed = walker->status == -pte_bad_query;
	if (addressed)
		walker->status = pt_qry_indirect_branch(walker->decoder, &target);
	if (walker->status < 0)
		return;
	read_time(walker);
	if (walker->stepping && !walker->kernel && ++walker->stepping > 2)
		lose(walker, MISSING_CODE); /* too long for a uprobe's one instruction */
	if (addressed && !(walker->status & pts_ip_suppressed))
		resume(walker, target);
}

/* Follows the branch that ends the current block, with the next packet's help. */
static void follow_traced(struct walker *walker)
{
	struct block block = walker->block;
	uint64_t target = 0;
	int taken = 0, status = -pte_bad_query;
	if (block.ending == CONDITIONAL || block.ending == NEAR_RETURN)
		status = pt_qry_cond_branch(walker->decoder, &taken);
	if (block.ending == NEAR_RETURN)
		target = pop_return(walker);
	if (block.ending == CONDITIONAL)
		target = taken ? block.target : block.next;
	else if (status == -pte_bad_query)
		status = pt_qry_indirect_branch(walker->decoder, &target);
	else if (!taken)
		target = 0;

	if (status < 0 && status != -pte_bad_query) {
		walker->status = status;
		return;
	}
	if (status >= 0)
		walker->status = status;
	if (status < 0 || !target || status & pts_ip_suppressed) {
		/* A compressed return cannot be followed if its call was lost to an earlier problem. */
		lose(walker, block.ending == NEAR_RETURN && taken ? walker->last_problem : MISMATCH);
		return;
	}
	read_time(walker);
	if (block.ending == FAR) {
		transfer(walker, block.last, target, false);
		return;
	}
	if (block.ending == INDIRECT_CALL)
		push_return(walker, block.next);
	int kind = block.ending == INDIRECT_CALL ? CALL :
		   block.ending == NEAR_RETURN	 ? RETURN :
		   block.ending == CONDITIONAL	 ? JUMP | DIRECT :
						   JUMP;
	branch_to(walker, kind, block_at(walker, target));
	if (walker->walking && turn_is_over(walker)) {
		stop(walker, target, false);
		resume(walker, target);
	}
}

/* Goes to the next PSB. Returns false at the end of the buffer. */
static bool synchronize(struct walker *walker)
{
	uint64_t address = 0, before = UINT64_MAX, offset;
	while ((walker->status = pt_qry_sync_forward(walker->decoder, &address)) < 0) {
		if (walker->status == -pte_eos || pt_qry_get_sync_offset(walker->decoder, &offset) < 0 ||
		    offset == before)
			return false;
		walker->problems[BAD_PACKET]++;
		before = offset;
	}
	/* libipt has the PSB's time only once its first event is read, and that repeats the address. */
	return true;
}

static void walk_buffer(struct walker *walker, Py_ssize_t limit)
{
	for (unsigned int steps = 1; walker->more && !walker->failed; steps++) {
		if (!(steps & 0xfffff) && PyErr_CheckSignals() < 0) {
			walker->failed = true;
		} else if (COUNT(walker->branches, struct branch) >= limit) {
			return;
		} else if (walker->status < 0 && walker->status != -pte_eos) {
			lose(walker, BAD_PACKET);
			walker->more = synchronize(walker);
		} else if (walker->status >= 0 && walker->status & pts_event_pending) {
			on_event(walker);
		} else if (walker->status < 0 || walker->status & pts_eos) {
			walker->more = false;
		} else if (!walker->walking) {
			skim(walker);
		} else {
			int left = MAX_UNTRACED;
			while (walker->walking && --left && follow_direct(walker))
				;
			if (!left)
				lose(walker, MISMATCH);
			else if (walker->walking)
				follow_traced(walker);
		}
	}
	if (walker->walking && !walker->failed)
		stop(walker, walker->block.start, false);
}

static PyObject *walk(PyObject *self, PyObject *args)
{
	struct walker *walker = (struct walker *)self;
	Py_ssize_t limit;
	if (!PyArg_ParseTuple(args, "n", &limit))
		return NULL;
	if (walker->failed)
		return PyErr_Format(PyExc_ValueError, "an earlier walk failed");
	walk_buffer(walker, limit);
	if (walker->failed)
		return NULL;
	return Py_BuildValue("NN", take(&walker->branches), take(&walker->starts));
}

static PyObject *errors(PyObject *self, PyObject *Py_UNUSED(args))
{
	const Py_ssize_t *problems = ((struct walker *)self)->problems;
	return Py_BuildValue("{snsnsnsn}", "pt_overflow", problems[OVERFLOWED], "pt_missing_code",
			     problems[MISSING_CODE], "pt_bad_packet", problems[BAD_PACKET],
			     "pt_mismatch", problems[MISMATCH]);
}

static bool set_up(struct walker *walker, PyObject *args)
{
	struct pt_config config;
	PyObject *describe;
	pt_config_init(&config);
	if (!PyArg_ParseTuple(args, "y*y*O(HBB)(IIBB)(IKKK)", &walker->data, &walker->turn_data,
			      &describe, &config.cpu.family, &config.cpu.model, &config.cpu.stepping,
			      &config.cpuid_0x15_ebx, &config.cpuid_0x15_eax, &config.mtc_freq,
			      &config.nom_freq, &walker->time_shift, &walker->time_mult,
			      &walker->time_zero, &walker->reference))
		return false;
	config.begin = walker->data.buf;
	config.end = config.begin + walker->data.len;
	config.cpu.vendor = config.cpu.family ? pcv_intel : pcv_unknown;
	pt_cpu_errata(&config.errata, &config.cpu); /* a CPU that libipt does not know has none */
	walker->blocks.describe = Py_NewRef(describe);
	walker->turns = walker->turn_data.buf;
	walker->turn_count = walker->turn_data.len / sizeof(struct turn);
	walker->time_shift &= 63;
	walker->last_problem = MISMATCH;
	if (!walker->turn_count)
		return PyErr_Format(PyExc_ValueError, "a buffer needs at least one turn");
	if (!(walker->decoder = pt_qry_alloc_decoder(&config)))
		return PyErr_NoMemory();
	walker->more = synchronize(walker);
	return true;
}

static PyObject *new_walker(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords))
{
	PyObject *self = type->tp_alloc(type, 0);
	if (self && !set_up((struct walker *)self, args))
		Py_CLEAR(self);
	return self;
}

static void free_walker(PyObject *self)
{
	struct walker *walker = (struct walker *)self;
	pt_qry_free_decoder(walker->decoder);
	PyMem_Free(walker->blocks.slots);
	Py_XDECREF(walker->blocks.describe);
	Py_XDECREF(walker->branches.bytes);
	Py_XDECREF(walker->starts.bytes);
	PyBuffer_Release(&walker->data);
	PyBuffer_Release(&walker->turn_data);
	Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
	{"walk", walk, METH_VARARGS, NULL},
	{"errors", errors, METH_NOARGS, NULL},
	{0},
};

static PyTypeObject walker_type = {
	PyVarObject_HEAD_INIT(NULL, 0).tp_name = "_flow.Walker",
	.tp_basicsize = sizeof(struct walker),
	.tp_new = new_walker,
	.tp_dealloc = free_walker,
	.tp_methods = methods,
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_flow"};

PyMODINIT_FUNC PyInit__flow(void)
{
	PyObject *module = PyModule_Create(&definition);
#define EXPORT(name) PyModule_AddIntMacro(module, name)
	if (module && (EXPORT(NO_CODE) || EXPORT(ALWAYS) || EXPORT(DIRECT_CALL) ||
		       EXPORT(CONDITIONAL) || EXPORT(INDIRECT_JUMP) || EXPORT(INDIRECT_CALL) ||
		       EXPORT(NEAR_RETURN) || EXPORT(FAR) || PyModule_AddType(module, &walker_type)))
		Py_CLEAR(module);
	return module;
}
