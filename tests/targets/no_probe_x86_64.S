/* Places that must get no probe, in a library with a text relocation. */
#define FUNCTION(name) .globl name; .type name, @function; name:
#define END(name) .size name, . - name
#define MARK(name) .globl name; name:
#define NOP5 .byte 0x0f, 0x1f, 0x44, 0, 0

    .text
FUNCTION(starts_with_nop)
    NOP5
MARK(after_first_nop)
    push %rbx
    pop %rbx
    ret
END(starts_with_nop)

FUNCTION(uses_red_zone)
    mov %rdi, -8(%rsp)
MARK(nop_in_body)
.Lusdt:
    NOP5
MARK(after_nop_in_body)
    mov -8(%rsp), %rax
MARK(nop_before_loop)
    NOP5
1:  dec %eax
    jnz 1b
    call 2f
MARK(nop_after_call)
    NOP5
2:  ret
END(uses_red_zone)

FUNCTION(assorted)
    mov %rdx, %rcx
MARK(repeats)
    rep movsb
MARK(relocated)
    movabs $assorted, %rax
MARK(in_sequence)
3:  inc %eax
4:  ret
END(assorted)

MARK(BORINGSSL_bcm_text_start)
FUNCTION(hashed)
    ret
END(hashed)
MARK(BORINGSSL_bcm_text_end)

    .section __rseq_cs, "aw"
    .balign 32
    .quad 0, 3b, 4b - 3b, 4b

    .section .note.stapsdt, "", @note
    .long 8, 6f - 5f, 3
    .asciz "stapsdt"
5:  .quad .Lusdt, 0, 0
    .asciz "shop", "sale", ""
6:  .balign 4

    .section .patched, "awx"
FUNCTION(writable)
    ret
END(writable)

    .section .note.GNU-stack, "", @progbits
