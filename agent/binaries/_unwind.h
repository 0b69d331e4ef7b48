/* Shared by the reader of call frame information and the loop that applies it. */
#pragma once
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <stdbool.h>
#include <stdint.h>

#include "../arch/abi.h"

enum how { SAME, UNDEFINED, AT_OFFSET, IS_OFFSET, IN_REGISTER, AT_EXPRESSION, IS_EXPRESSION };

/* For an expression, `value` is where its `length` bytes start. */
struct place {
    int64_t value;
    uint32_t length;
    uint8_t how;
    uint8_t base; /* the register that the frame's address is an offset from */
};

/* As a bytes object, a rule is followed by its expressions. */
struct rule {
    struct place frame; /* the canonical frame address: IS_OFFSET or IS_EXPRESSION */
    struct place registers[REGISTERS];
    bool is_signal_frame;
};

/* A read past the end gives zero and sets `failed`, so that callers need check only once. */
struct reader {
    const uint8_t *data;
    size_t position, end;
    bool failed;
};

static inline bool skip(struct reader *r, uint64_t size)
{
    if (r->position > r->end || size > r->end - r->position) {
        r->position = r->end;
        r->failed = true;
        return false;
    }
    r->position += size;
    return true;
}

static inline uint64_t read_unsigned(struct reader *r, size_t size)
{
    uint64_t value = 0;
    if (skip(r, size))
        memcpy(&value, r->data + r->position - size, size);
    return value;
}

static inline uint64_t sign_extend(uint64_t value, unsigned bits)
{
    uint64_t sign = bits < 64 ? 1ull << (bits - 1) : 0;
    return (value ^ sign) - sign;
}

static inline uint64_t read_signed(struct reader *r, size_t size)
{
    return sign_extend(read_unsigned(r, size), size * 8);
}

static inline uint64_t read_leb128(struct reader *r, bool is_signed)
{
    uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        uint64_t byte = read_unsigned(r, 1);
        value |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return is_signed ? sign_extend(value, shift + 7) : value;
    }
    r->failed = true;
    return 0;
}

struct machine {
    uint64_t registers[REGISTERS];
    uint32_t known; /* a bit for each register */
    const uint8_t *memory;
    uint64_t memory_start, memory_size;
};

static inline bool load(const struct machine *m, uint64_t address, size_t size, uint64_t *value)
{
    struct reader r = {m->memory, address - m->memory_start, m->memory_size, false};
    *value = read_unsigned(&r, size);
    return !r.failed;
}

static inline bool get_register(const struct machine *m, uint64_t number, uint64_t *value)
{
    if (number >= REGISTERS || !(m->known >> number & 1))
        return false;
    *value = m->registers[number];
    return true;
}

bool evaluate(struct reader code, const struct machine *m, const uint64_t *first, uint64_t *result);

extern PyTypeObject table_type;
