/*
 * Work that a loop gives to a pool's thread, which wakes the loop when it is done. Nothing here says
 * whose job it was. Python matches jobs with the waits of slow requests, by their times.
 */

#define NOTABLE_JOB 1000000

static struct pool_job *next_job(u32 pid)
{
	u32 first = 0;
	struct pool_jobs *all = pool_jobs.lookup(&first);
	struct pool_job *job;

	if (!all)
		return NULL;
	job = &all->each[++all->count % JOBS];
	*job = (struct pool_job){.pid = pid};
	return job;
}

/* A request has begun its reply, so a job that ended just before may have been its own. */
static void note_resumption(u32 pid, u64 start, u64 now)
{
	struct pool_job *job = next_job(pid);

	if (job) {
		job->start = start;
		job->end = now;
	}
}

/* A loop is woken by a word in an eventfd, or by a byte in a pipe or a pair of sockets. */
static void hand_back(struct server_thread *thread, u64 bytes)
{
	struct strand *strand;
	struct pool_job *job;
	u64 now;

	if (thread->read || (bytes != 1 && bytes != 8))
		return;
	now = bpf_ktime_get_ns();
	if (now - thread->job_start > NOTABLE_JOB && (job = next_job(thread->stretch.pid))) {
		strand = thread->helps ? this_thread(false) : NULL;
		job->start = thread->job_start;
		job->end = now;
		job->end_record = strand ? strand->totals.records : 0;
		job->thread = thread->stretch.turn.thread;
	}
	thread->job_start = now;
}
