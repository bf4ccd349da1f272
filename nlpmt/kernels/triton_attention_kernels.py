"""Flash attention for packed sequences with keyed dropout, as Triton kernels.

A program owns one block of one sequence, for one head, and loops over the blocks that it meets. Nothing else writes its
results, so there are no atomic adds. It reads no token of another sequence.

- `blocks` holds the start of the sequence, its length and the block's first position, for each program.
- Strides count vectors of `WIDTH` numbers, which tells the compiler their alignment. What has no stride is contiguous.
- With `BANDED`, a query sees the keys from `behind` positions before it to `ahead` positions after it.
- Without dropout, `rows` and `columns` are None.
- `scale` includes log2(e), so `log_sums`, which is `[heads, tokens]`, holds logarithms to base 2.
"""

import triton
import triton.language as tl

from nlpmt.kernels.triton_masks import keep_tile, spread_range

LN_2 = tl.constexpr(0.6931471805599453)
# Triton would otherwise compile again whenever one of these is 1 or a multiple of 16.
_INTEGERS = ["q_token", "q_head", "k_token", "k_head", "v_token", "v_head", "rows_token", "rows_head"]
_INTEGERS += ["tokens", "heads", "group", "behind", "ahead", "threshold"]
_kernel = triton.jit(do_not_specialize=_INTEGERS, do_not_specialize_on_alignment=["rows"])


@triton.jit
def _own_block(blocks):
    entry = blocks + 3 * tl.program_id(0)
    return tl.load(entry).to(tl.int64), tl.load(entry + 1), tl.load(entry + 2)


@triton.jit
def _reach(first, length, before, after, OWN: tl.constexpr, STEP: tl.constexpr, BANDED: tl.constexpr):
    """The range of positions that the block from `first` meets. It begins at a multiple of `STEP`."""
    begin, end = 0, length
    if BANDED:
        begin = tl.maximum(first - before, 0) // STEP * STEP
        end = tl.minimum(first + OWN + after, length)
    return begin, end


@triton.jit
def _tile(base, positions, stride, length, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    features = tl.arange(0, PADDED)[None, :]
    inside = positions[:, None] < length
    if WIDTH < PADDED:
        inside = inside & (features < WIDTH)
    return base + positions[:, None].to(tl.int64) * stride * WIDTH + features, inside


@triton.jit
def _load(base, positions, stride, length, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    pointers, inside = _tile(base, positions, stride, length, WIDTH, PADDED)
    return tl.load(pointers, inside, 0.0)


@triton.jit
def _store(base, positions, stride, length, values, WIDTH: tl.constexpr, PADDED: tl.constexpr):
    pointers, inside = _tile(base, positions, stride, length, WIDTH, PADDED)
    tl.store(pointers, values.to(base.dtype.element_ty), inside)


@triton.jit
def _scores(q, k, queries, at, length, behind, ahead, scale, BANDED: tl.constexpr, PRECISION: tl.constexpr):
    """-inf where a query does not see a key. The keys are those from `at`, in the order of `spread_range`."""
    products = tl.dot(q, tl.trans(k), input_precision=PRECISION)
    keys = spread_range(k.shape[0])[None, :]
    if BANDED:
        lowest, highest = queries - behind - at, tl.minimum(queries + ahead, length - 1) - at
        return tl.where((keys >= lowest[:, None]) & (keys <= highest[:, None]), products * scale, float("-inf"))
    else:
        return products * scale + tl.where(keys < length - at, 0.0, float("-inf"))


# fmt: off
@_kernel
def attention_forward(
    output, log_sums,
    query, key, value, q_token, q_head, k_token, k_head, v_token, v_head, blocks, tokens, heads, group,
    scale, behind, ahead, rows, rows_token, rows_head, columns, threshold, kept_scale,
    WIDTH: tl.constexpr, PADDED: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
    BANDED: tl.constexpr, PRECISION: tl.constexpr,
):
    start, length, first = _own_block(blocks)
    head = tl.program_id(1).to(tl.int64)
    queries = first + tl.arange(0, OWN)
    key += (start * k_token + head // group * k_head) * WIDTH
    value += (start * v_token + head // group * v_head) * WIDTH
    q = _load(query + (start * q_token + head * q_head) * WIDTH, queries, q_token, length, WIDTH, PADDED)
    if rows is not None:
        row_keys = tl.load(rows + (start + queries) * rows_token + head * rows_head, queries < length, 0)

    largest = tl.full((OWN,), -1e30, tl.float32)  # finite, since a query may see no key of its first blocks
    total = tl.zeros((OWN,), tl.float32)
    weighted = tl.zeros((OWN, PADDED), tl.float32)
    begin, end = _reach(first, length, behind, ahead, OWN, STEP, BANDED)
    for at in range(begin, end, STEP):
        keys = at + spread_range(STEP)
        k = _load(key, keys, k_token, length, WIDTH, PADDED)
        v = _load(value, keys, v_token, length, WIDTH, PADDED)
        scores = _scores(q, k, queries, at, length, behind, ahead, scale, BANDED, PRECISION)
        new_largest = tl.maximum(largest, tl.max(scores, 1))
        weights = tl.exp2(scores - new_largest[:, None])
        shrink = tl.exp2(largest - new_largest)
        total = total * shrink + tl.sum(weights, 1)
        largest = new_largest
        if rows is not None:
            weights = tl.where(keep_tile(row_keys, columns, at, length, threshold, STEP, True), weights, 0.0)
        weighted = tl.dot(weights.to(v.dtype), v, weighted * shrink[:, None], input_precision=PRECISION)

    total = tl.where(queries < length, total, 1.0)
    weighted *= (kept_scale / total)[:, None]
    _store(output + (start * heads + head) * WIDTH, queries, heads, length, weighted, WIDTH, PADDED)
    tl.store(log_sums + head * tokens + start + queries, largest + tl.log2(total), queries < length)


@_kernel
def attention_query_gradient(
    d_query, deltas, d_output, output, log_sums,
    query, key, value, q_token, q_head, k_token, k_head, v_token, v_head, blocks, tokens, heads, group,
    scale, behind, ahead, rows, rows_token, rows_head, columns, threshold, kept_scale,
    WIDTH: tl.constexpr, PADDED: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
    BANDED: tl.constexpr, PRECISION: tl.constexpr,
):
    """Also writes `deltas`, the product of each output with its gradient, which the next kernel reads."""
    start, length, first = _own_block(blocks)
    head = tl.program_id(1).to(tl.int64)
    queries = first + tl.arange(0, OWN)
    key += (start * k_token + head // group * k_head) * WIDTH
    value += (start * v_token + head // group * v_head) * WIDTH
    own = (start * heads + head) * WIDTH
    q = _load(query + (start * q_token + head * q_head) * WIDTH, queries, q_token, length, WIDTH, PADDED)
    d_out = _load(d_output + own, queries, heads, length, WIDTH, PADDED)
    out = _load(output + own, queries, heads, length, WIDTH, PADDED)
    delta = tl.sum(d_out.to(tl.float32) * out.to(tl.float32), 1)
    tl.store(deltas + head * tokens + start + queries, delta, queries < length)
    log_sum = tl.load(log_sums + head * tokens + start + queries, queries < length, float("inf"))
    if rows is not None:
        row_keys = tl.load(rows + (start + queries) * rows_token + head * rows_head, queries < length, 0)

    d_q = tl.zeros((OWN, PADDED), tl.float32)
    begin, end = _reach(first, length, behind, ahead, OWN, STEP, BANDED)
    for at in range(begin, end, STEP):
        keys = at + spread_range(STEP)
        k = _load(key, keys, k_token, length, WIDTH, PADDED)
        v = _load(value, keys, v_token, length, WIDTH, PADDED)
        scores = _scores(q, k, queries, at, length, behind, ahead, scale, BANDED, PRECISION)
        d_weights = tl.dot(d_out, tl.trans(v), input_precision=PRECISION)
        if rows is not None:
            d_weights = tl.where(keep_tile(row_keys, columns, at, length, threshold, STEP, True), d_weights, 0.0)
        d_scores = tl.exp2(scores - log_sum[:, None]) * (d_weights * kept_scale - delta[:, None])
        d_q = tl.dot(d_scores.to(k.dtype), k, d_q, input_precision=PRECISION)
    _store(d_query + own, queries, heads, length, d_q * (scale * LN_2), WIDTH, PADDED)


@_kernel
def attention_key_value_gradient(
    d_key, d_value, deltas, d_output, log_sums,
    query, key, value, q_token, q_head, k_token, k_head, v_token, v_head, blocks, tokens, heads, group,
    scale, behind, ahead, rows, rows_token, rows_head, columns, threshold, kept_scale,
    WIDTH: tl.constexpr, PADDED: tl.constexpr, OWN: tl.constexpr, STEP: tl.constexpr,
    BANDED: tl.constexpr, PRECISION: tl.constexpr,
):
    """Its tiles are `[keys, queries]`. A key past the end fills a row of its own, which is not stored."""
    start, length, first = _own_block(blocks)
    key_head = tl.program_id(1).to(tl.int64)
    keys = first + spread_range(OWN)
    k = _load(key + (start * k_token + key_head * k_head) * WIDTH, keys, k_token, length, WIDTH, PADDED)
    v = _load(value + (start * v_token + key_head * v_head) * WIDTH, keys, v_token, length, WIDTH, PADDED)

    d_k = tl.zeros((OWN, PADDED), tl.float32)
    d_v = tl.zeros((OWN, PADDED), tl.float32)
    begin, end = _reach(first, length, ahead, behind, OWN, STEP, BANDED)
    for member in range(group):
        head = key_head * group + member
        for at in range(begin, end, STEP):
            queries = at + tl.arange(0, STEP)
            q = _load(query + (start * q_token + head * q_head) * WIDTH, queries, q_token, length, WIDTH, PADDED)
            d_out = _load(d_output + (start * heads + head) * WIDTH, queries, heads, length, WIDTH, PADDED)
            log_sum = tl.load(log_sums + head * tokens + start + queries, queries < length, 0.0)
            delta = tl.load(deltas + head * tokens + start + queries, queries < length, 0.0)
            weights = tl.exp2(tl.dot(k, tl.trans(q), input_precision=PRECISION) * scale - log_sum[None, :])
            if BANDED:
                near = (queries[None, :] <= keys[:, None] + behind) & (queries[None, :] >= keys[:, None] - ahead)
                weights = tl.where(near, weights, 0.0)
            d_weights = tl.dot(v, tl.trans(d_out), input_precision=PRECISION)
            kept = weights
            if rows is not None:
                row_keys = tl.load(rows + (start + queries) * rows_token + head * rows_head, queries < length, 0)
                keep = tl.trans(keep_tile(row_keys, columns, first, length, threshold, OWN, True))
                kept, d_weights = tl.where(keep, weights, 0.0), tl.where(keep, d_weights, 0.0)
            d_scores = weights * (d_weights * kept_scale - delta[None, :])
            d_v = tl.dot(kept.to(q.dtype), d_out, d_v, input_precision=PRECISION)
            d_k = tl.dot(d_scores.to(q.dtype), q, d_k, input_precision=PRECISION)

    key_heads = heads // group
    own = (start * key_heads + key_head) * WIDTH
    _store(d_key + own, keys, key_heads, length, d_k * (scale * LN_2), WIDTH, PADDED)
    _store(d_value + own, keys, key_heads, length, d_v * kept_scale, WIDTH, PADDED)
# fmt: on
