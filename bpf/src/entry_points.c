/* Uprobes that add to what is known of a call that another probe began. */

/* Its one operand says what the call is. A null pointer leaves the earlier value. */
int on_naming(struct pt_regs *ctx)
{
	u64 site = constant();
	u32 index = SITE_OPERANDS(site);
	struct strand *strand = caller(ctx, site);
	struct operands *operands = operand_sets.lookup(&index);
	struct arguments *arguments;

	count_hit(visible_pid(), SITE_TRIGGER(site), site);
	if (!strand || !operands || !find_call(strand, SITE_TRIGGER(site), 0) ||
	    !(arguments = arguments_of(strand, SITE_TRIGGER(site))))
		return 0;
	if (!operand_register(&operands->each[0]))
		return 0;
	save_registers(&operands->each[0], arguments->values[0]);
	arguments->lengths[0] = read_operand(&operands->each[0], arguments->values[0]);
	return 0;
}

/*
 * The call is a stream. It ends as if it had taken no time, and so is never slow.
 * With an operand, that is so only if it has any of the bits that the site's frame has.
 */
int on_dismissal(struct pt_regs *ctx)
{
	u64 site = constant();
	struct strand *strand = caller(ctx, site);
	u32 index = SITE_OPERANDS(site);
	struct operands *operands = operand_sets.lookup(&index);
	struct call_state *call;

	if (!index) /* else it shares the entry's hit */
		count_hit(visible_pid(), SITE_TRIGGER(site), site);
	if (!strand || !operands || !(call = find_call(strand, SITE_TRIGGER(site), 0)))
		return 0;
	if (index) {
		u64 value = operand_register(&operands->each[0]);

		if (follow_operand(&operands->each[0], &value) && !(value & SITE_FRAME(site)))
			return 0;
	}
	finish(NULL, strand, call, (struct end){call->start, RETURNED, END_ESTIMATED});
	retire_coroutine(strand);
	return 0;
}
