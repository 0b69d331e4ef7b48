/* Two builds of a plug-in, of one size. `work(x)` sleeps for 20 ms and returns x + VERSION. The second has
 * the middle of an instruction where the first has its `ret`, so a stale probe changes the answer. */
	.text
	.globl work
	.type work, @function
work:
	.cfi_startproc
	push %rbx
	.cfi_def_cfa_offset 16
	mov %rdi, %rbx
	mov $20000, %edi
	call usleep@PLT
#if VERSION == 1
	lea 1(%rbx), %rax
	pop %rbx
	.cfi_def_cfa_offset 8
	ret
	.skip 8, 0x90
#else
	movabs $2, %rax
	add %rbx, %rax
	pop %rbx
	.cfi_def_cfa_offset 8
	ret
#endif
	.cfi_endproc
	.size work, . - work
	.org work + 64
	.section .note.GNU-stack, "", @progbits
