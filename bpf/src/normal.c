/* What is normal for a trigger: the lengths of its calls, and a random few of the fast ones. */

#define SECOND 1000000000ULL
#define FIRST_SAMPLES 32  /* are all taken */
#define EARLY_SAMPLES 128 /* come at EARLY_RATE a second, and later ones at 1 */
#define EARLY_RATE 8
#define COUNTS_A_SECOND 256

/* A histogram for each CPU would be too large, so CPUs share a few. Python adds the keys. */
BPF_HASH(call_lengths, u32, struct call_lengths, MAX_MEASURED_TRIGGERS * LENGTH_COPIES);
BPF_ARRAY(normal_samplers, struct normal_sampler, MAX_TRIGGERS);

/*
 * Each doubling of the length has 2^LENGTH_BITS buckets. The last few are finer still, and lie
 * around the threshold: where calls are all alike, a wider one may hold far more than the tail.
 * lengths.py reads them.
 */
#define FINE_BUCKETS (2 << LENGTH_BITS)
#define COARSE_BUCKETS (LENGTH_BUCKETS - FINE_BUCKETS)

static void count_length(u32 index, u64 duration, u64 threshold)
{
	u32 key = bpf_get_smp_processor_id() % LENGTH_COPIES * MAX_TRIGGERS + index;
	struct call_lengths *lengths = call_lengths.lookup(&key);
	u64 units = duration / LENGTH_UNIT, bits = units >> (LENGTH_BITS + 1), shift, bucket;
	u64 step = threshold / (2 * LENGTH_BUCKETS) + 1;
	u64 fine = duration - threshold - 1 + step * (FINE_BUCKETS / 2);

	if (!lengths)
		return;
#pragma unroll
	for (int step = 1; step < 64; step *= 2)
		bits |= bits >> step;
	shift = __builtin_popcountll(bits);
	bucket = smaller((shift << LENGTH_BITS) + (units >> shift), COARSE_BUCKETS - 1);
	if (fine < step * FINE_BUCKETS)
		bucket = COARSE_BUCKETS + fine / step;
	OPAQUE(bucket);
	lock_xadd(&lengths->counts[bucket % LENGTH_BUCKETS], 1);
	if (duration > lengths->longest)
		lengths->longest = duration;
}

/*
 * By chance, because the first call to end after a timer would tend to be a long one.
 * CPUs race for these counts, which costs only a sample more or less. So that they seldom write
 * to them, only one call in `step` is counted, and for that many.
 */
static bool is_sampled(u32 index, u64 now)
{
	struct normal_sampler *sampler = normal_samplers.lookup(&index);
	u64 elapsed, wanted, step;

	if (!sampler)
		return false;
	elapsed = now - sampler->since;
	if ((s64)elapsed >= (s64)SECOND) {
		sampler->rate = sampler->seen * SECOND / elapsed;
		sampler->since = now;
		sampler->seen = sampler->taken = 0;
	}
	step = larger(sampler->rate, sampler->seen) / COUNTS_A_SECOND + 1;
	if (step == 1 || bpf_get_prandom_u32() % step == 0)
		sampler->seen += step;
	wanted = sampler->total < EARLY_SAMPLES ? EARLY_RATE : 1;
	if (sampler->total >= FIRST_SAMPLES &&
	    (sampler->taken > 2 * wanted ||
	     bpf_get_prandom_u32() % larger(sampler->rate, sampler->seen) >= wanted))
		return false;
	sampler->taken++;
	sampler->total++;
	return true;
}
