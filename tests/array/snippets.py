"""Lines of NumPy over the names of `harness.inputs`."""
# ruff: noqa: E501

EXACT = """
a + b * 2 - a / b, -a, +a, abs(a), a**2, a**-1, abs(a)**0.5
f * x, f + s, f * a, f * k, i * x, i / 2, i // 3, i % -3, y + 200, y * y, y - k, mask + mask, mask * 2.0
a // b, a % b, divmod(a, 0.3), np.fmod(i, 3), np.fmod(a, b)
i & 5, i | y, ~i, ~mask, i << 2, y >> 1, mask ^ (a > b), i**3, mask**2
y < -1, y == 300, y > k, i.astype(np.uint64) > i, f == 0.5, a >= v, 1 < i
np.minimum(holes, a), np.maximum(a, holes), np.fmin(holes, a), np.fmax(a, holes), np.sign(holes), np.sign(i)
np.floor(a), np.ceil(a), np.trunc(a), np.rint(a), np.round(a, 2), np.round(f), np.floor(i), np.copysign(a, b)
np.isnan(holes), np.isfinite(i), np.signbit(a), np.logical_and(a, i), np.logical_not(i), np.nan_to_num(holes)
np.where(mask, a, 0), np.where(i, f, x), np.where(mask, 1, 2.5), np.where(flag, k, 3), np.where(mask, z, 0)
np.clip(a, -0.5, x), a.clip(min=0), np.clip(y, -5, 300), np.clip(i, None, 1.5), np.clip(holes, b, 1)
np.choose(mask, [f, 0.5]), np.choose(abs(i) % 3, (a, v, -1)), np.choose(1, [x, 2])
np.block([[a, q], [v, u]]), np.block([u, x, 1]), np.block([[[c]], [[c]]])
np.polynomial.polynomial.polyval(f, [1, 2, 3]), np.polynomial.polynomial.polyval(x, u)
np.put_along_axis(a, a.argmax(1)[:, None], x, 1); np.put_along_axis(b, i[:1], v, axis=0)
np.select([a > 1, a > 0], [b, f], -1), np.heaviside(a, 0.5), np.isclose(a, a + 1e-9 * b), np.radians(a)
np.add(a, b, out=a); np.multiply(a, 2, b); np.subtract(a, 1, out=b, where=mask); np.add(y, y, dtype=np.int32)
a += b; f *= a; i -= 1; y //= 3; a /= 3; a **= 2; mask |= b > 1
a[1:] += a[:-1]; b[:, ::-1] = b; q += q.T; u[:-1] = u[1:]
a[1:-1, ::2], a[::-1], a[-2:, -100:100], a[3:1], a[None, ..., None], a[k:, :k], a[:, 5:0:-2], a[::k], a[::-k]
a[1], a[-1, k], a[k, ..., -k], c[1, :, 2], a[...], a[()], a[1:][1:][:, 1:].T[0], a[1, 2, ...]
a[True], a[False], a.T[flag], c.transpose(1, 2, 0)[x > 0], u[x < 0], u[np.True_]
a[a[0, 0] > 0], a[np.array(flag)]
a[flag] = (2 * b)[flag]; b[False] = 1; c[x > 0] = x; u[u[0] > 0] = 3; v[v[0] < 0] = w; i[True] = s; q[True] = q.T
a + np.asarray(None, dtype=float), np.array(None, np.float32, ndmin=1)
a[0] = v; a[1:, 0] = u[1:]; a[k, -1] = x; b[...] = v; c[:, 0] = 1; i[0] = 2.7; f[:] = a; mask[0] = v
a[j], a[:, j], a[j, j], a[j, 1], a[j[:, None], j], u[i], a[[0, -1]], a[[]], c[j % 3, :, j], c[1, :, j]
c[:, j, j], c[:, j, None, j], c[..., j], c[:, j, ..., j], a[np.ix_(j, j)], a[np.array([1, 0])]
a[j] = 1; b[j, j] = u[:4]; u[j] = w[:4]; c[:, j] = c[:, j[::-1]]; v[j] += 1
np.add.at(u, i, a); np.maximum.at(a, (j, j), 0.5); np.subtract.at(b, j, v)
a[mask], a[a > 0] * 2, a[u > 0], a[:, v > 0], c[:, mask], a[mask].shape, np.nonzero(i), np.where(mask)
a[mask] = 0; b[b < 0] = x; c[:, mask] = 1; f[u > 0] = 3; i[:, v > 0] += 1
a[mask] += 1; b[mask] = a[mask] ** 2 + b[mask]; f[f > 0] = -f[f > 0]; z[mask] = z[mask] + a[mask]
t = a[mask]; a[mask] = b[mask]; b[mask] = t
t = a[mask]; t[0] = 7; b[mask] = t; t = a[mask]; t += 1; f[mask] = t; t
t = a[mask]; mask[...] = mask[::-1]; b[mask] = t
a[mask] = np.arange(mask.sum()); b[~mask] = b[~mask][::-1]; mask[mask] = a[mask] > 3
a[mask].max(), a[mask].size, i[mask].sum(), (a[mask] > 9).any(), i[mask].sum(keepdims=True)
np.take(a, j, axis=1), np.take(a, [3, 9]), np.take(a, 1, 0), np.take_along_axis(a, i, 0), np.flatnonzero(mask)
a.T, c.transpose(1, 0, 2), c.mT, np.swapaxes(c, 0, 1), np.moveaxis(c, 0, -1), np.flip(c), np.flip(a, 1)
np.expand_dims(a, 1), a[:1].squeeze(), np.atleast_2d(u), np.atleast_3d(u), np.broadcast_to(v, c.shape)
np.diagonal(a, 1), np.diag(a, -k), np.diag(u, -1), np.triu(a, 1), np.tril(c), np.einsum("ii->i", q)
a.reshape(-1), a.ravel(), a.T.ravel(), a.flatten(), c.reshape(3, -1), c.reshape(-1, a.shape[1]), a.T.reshape(-1)
a.reshape(a.shape[::-1]), a[:, 1:].reshape(-1), a[1:].reshape(-1), u[::2].ravel(), a.reshape(-1, order="F")
a.ravel().reshape(a.shape)[:, 1:].ravel(), c[:, :1].reshape(-1), a[::-1, ::-1].reshape(-1), u.reshape(-1, 1)
a.reshape(-1)[::3] = 0; b.T.reshape(-1)[::3] = 0; c.reshape(3, -1)[1] = b.ravel()
np.ascontiguousarray(a), np.ascontiguousarray(a.T), np.asarray(a), np.asarray(a, np.float32), np.array(a)
np.split(c, 3), np.array_split(a, 3, axis=1), np.split(v, [2, 4]), np.lib.stride_tricks.sliding_window_view(v, 3)
z.real, z.imag, a.real, a.imag, z.conj(), z + g, z - a, g.real, z == z[0]
z.real[1:] = a[1:]; z.imag[...] += 1; z[0] = g; z[1] = 2
np.zeros((k, 3)), np.ones(a.shape, np.int8), np.full(k, x), np.full((2, 2), k, float), np.zeros_like(z), np.zeros(())
np.ones_like(i, dtype=bool), np.full_like(i, 2.5), np.empty_like(f).shape, np.zeros((2, 3), order="F")
np.arange(k), np.arange(10, k, -3), np.arange(0.1, x, 0.07), np.arange(k, dtype=np.float32), np.arange(5, k)
np.linspace(0, x, 7), np.linspace(-1, 1, len(u), endpoint=False), np.linspace(0, 1, 1), np.linspace(0, 9, k, retstep=True)
np.eye(k + 1), np.eye(2, 4, 1, int), np.identity(2), np.tri(3), np.indices((2, k))
np.array([x, 1, k]), np.array([[1, 2], [3, 4]]), np.array([v, w]), np.array(x), np.array([0.5] * 40), a + [[1]]
np.meshgrid(u, v), np.meshgrid(u, v, j, indexing="ij"), np.meshgrid(u, v, sparse=True)
a.astype(int), a.astype(bool), i.astype(np.uint8), z.astype(np.complex64), a.copy(), a.astype(float, copy=False)
np.insert(u, 0, x), np.insert(a, -1, 2.5, axis=0), np.insert(a, 1, u, 1), np.insert(i, 2, [7.5, 8]), np.insert(a.T, 1, 0, 0)
np.delete(u, -1), np.delete(a, 1, axis=1), np.delete(a.T, 0, 0), np.delete(a, 5), np.delete(u, i[0, 0]), np.insert(u, len(u), 1)
np.rollaxis(c, 2), np.rollaxis(c, 0, 3), np.rollaxis(c, -1, -2), np.rollaxis(c, 1, 2), np.nancumsum(holes, 1)
w = np.where(a > 0); b[w] = b[w] / a[w]; a[w] = 0.0; b[w] += 1.0; b[w], b[w[0]], b[w[::-1][1]]
w = np.nonzero(mask); mask[0] = ~mask[0]; a[w] = 1.0; b[w]
w = np.where(a > 0); w[0][:] = 0; a[w], b[np.where(a[:2, 1:] > 0)], c[np.where(c[:, :, 0] > 0)]
w = np.where(u > 0)[0]; a[w] = 2.0; u[w] = u[w][None]; a[w], a[w, 1], a[w, ::2]
np.take(a, i * 9, 1, mode="wrap"), a.take(y, mode="clip"), np.take(c, j - 3, -1, mode="clip"), v.take(-9, mode="wrap")
a.ravel()[i * 7 + 3], np.take(c, i - 9), c.reshape(-1, c.shape[2])[j], a[:, 1:].flatten()[i]
np.concatenate([a, f]), np.concatenate((a, b[:, :2]), axis=-1), np.concatenate([a, u], axis=None), np.append(u, x)
np.stack([a, b], 1), np.vstack([a, v]), np.hstack([u, v, x]), np.dstack([a, b]), np.column_stack([u, a])
np.roll(a, 1, 0), np.roll(a, -k, axis=1), np.roll(a, (1, -1), (0, 1)), np.roll(a, 3), np.roll(u, 23), np.roll(u, j[0])
np.pad(a, 1), np.pad(a, ((1, 0), (k, 3)), constant_values=x), np.pad(u, (1, 2), constant_values=(3, 4))
[np.pad(a, (2, 3), mode) for mode in ("edge", "wrap", "reflect", "symmetric")]
np.tile(u, 2), np.tile(a, (2, 1, k)), np.repeat(a, k, 1), np.repeat(a, 2), np.repeat(a[:1], 3, axis=0), np.kron(u, a)
np.diff(a), np.diff(a, 2, 0), np.diff(mask), np.diff(u, prepend=0), np.gradient(a, x), np.gradient(i, axis=0)
np.gradient(a, u, v), np.gradient(a, np.arange(len(a)) * 3, axis=0), np.gradient(f, v, axis=-1, edge_order=2), np.gradient(u, u**2)
np.gradient(a, x, v, edge_order=2), np.gradient(a.T, np.arange(len(v)) * 0.25, u.astype("f4"), edge_order=2), np.gradient(c, edge_order=2)
np.outer(u, v), np.add.outer(u, a), np.cross(c, c[::-1], axis=0)
np.fill_diagonal(a, x); np.fill_diagonal(q, u); np.copyto(b, v, where=mask); f.fill(k)
a.max(), a.min(0), np.max(c, axis=(0, 2), keepdims=True), holes.max(1), np.ptp(a, 1), np.max(a, initial=9)
i.sum(), y.sum(0), mask.sum(1), i.prod(0), mask.any(), mask.all(0), np.count_nonzero(i), np.count_nonzero(i, 1)
a.argmax(), a.argmin(0), holes.argmax(1), mask.argmax(1), np.argmin(i, axis=1, keepdims=True)
np.cumsum(a, 0), a.cumsum(1), a.cumsum(), np.cumprod(y, 1), np.maximum.accumulate(a), np.cumsum(mask, 0)
np.nanmax(holes, 0), np.nanmin(holes), np.allclose(a, b), np.array_equal(a, a + 0), i @ i.T, mask @ mask.T
np.sort(a, 0), np.argsort(u), np.searchsorted(np.sort(u), v), np.interp(v, np.sort(u), u), np.convolve(v, u, "same")
np.mgrid[0:k, 1:4], np.mgrid[-1 : x : 5j, 0 : 1 : k * 1j], np.ogrid[:k, 0:1:0.25], np.mgrid[0:1:3j], np.ogrid[:k]
np.r_[u, x, 0], np.r_[0:k, j], np.r_[f[0], 0.5], np.r_[0:1:3j, 2], np.c_[u, a], np.c_[u, 0 : len(u)]
np.fft.fftfreq(len(u), x), np.fft.rfftfreq(6), np.fft.fftshift(a), np.fft.ifftshift(a, 1), np.rot90(a), np.rot90(c, -1, (2, 1))
np.triu_indices(len(u), 1), np.tril_indices_from(a, -1), np.argwhere(mask), q[np.diag_indices_from(q)]
np.unravel_index(a.argmax(), a.shape), np.unravel_index(j, (2, 5)), np.broadcast_arrays(a, v, x), np.polyval(w[:3], a)
np.bincount(j), np.bincount(j, u[:4], minlength=9), np.repeat(a, abs(i[0]), 1), np.repeat(u, [2]), np.bincount(j[:0])
np.add.reduceat(i, j), np.maximum.reduceat(a, [0, 2, 2, 5], axis=1), np.add.reduceat(y[0], [1, 3])
np.median(a), np.median(i, 0), np.percentile(f, 30, axis=1), np.quantile(a, [0.1, x], 0, keepdims=True), np.isin(i, j)
np.histogram(a, k + 2), np.histogram(f, [-1, 0, 3], weights=b), np.histogram(f, range=(-1, x), density=True), np.digitize(a, [0, 1])
np.putmask(a, mask, b); np.putmask(i, b > 0, 3); b.T.put(j, u[:4]); np.put(c, j, 0); f.sort(0); v[::-1].sort()
t = a.T + 1; t.T.reshape(-1)[0] = 9; t.ravel()[1] = 9; r = a[:, j]; r.T.ravel()[0] = 9; t, r
c[:2, :4, :6].reshape(2, 2, 2, 3, 2), a[1:, 1:].reshape(len(a) - 1, -1), a.reshape(j[0] * 0 - 1), a.astype(int, order="F")
k + 1, k / 4, k // -3, -k % 3, k**3, k**-1, x * k, x // 0.2, x % -0.2, x**2, k << 3, ~k, flag + flag, flag & True
k < x, k == 2, abs(-x), divmod(k, 3), int(-x * 5), float(k), bool(x), round(x * 2), complex(x, k)
s * x, s + k, s * u[0], np.int8(k) + 1, np.float32(x), u[0].item(), u[0] > 0, g * g, g / (g + 1), abs(g)
min(k, 3), max(x, 0.0), min(k, x), max(u), min(holes[0]), len(a), sum([x, k]), sum(i), a.size, a.nbytes
math.floor(x), math.ceil(-x), math.sqrt(x), math.isnan(x), math.fabs(-x), math.copysign(k, -1), math.prod(a.shape)
""".strip().splitlines()

CLOSE = """
np.exp(a), np.log(a), np.sin(f), np.tanh(a), np.arctan2(a, b), np.hypot(a, x), np.log1p(abs(a)), np.sqrt(i)
a**3, abs(a)**b, 2**a, f**x, a**k, np.float_power(i, 2), np.logaddexp(a, b), np.cbrt(a), np.reciprocal(a)
z * z, z / z[0], 1 / z, abs(z), z**2, z**-3, z**g, np.exp(z), np.log(z), np.sqrt(z), np.sin(z), np.cos(z), np.angle(z)
a.sum(), a.sum(0), c.sum((0, 2)), f.sum(-1, keepdims=True), a.prod(1), z.sum(0), np.sum(a, where=mask), u.sum()
a.mean(), i.mean(0), f.mean(1), a.var(), a.std(0, ddof=1), z.var(1), f.std(), a[mask].mean(), a[mask].std()
np.nanvar(holes, 1), np.nanstd(holes), np.nanstd(f, 0, keepdims=True), np.nanvar(i, 0), np.nanstd(z, 1)
np.average(a, 1, v), np.average(a, weights=abs(b)), np.nansum(holes, 1), np.nanmean(holes, 0), np.trace(a)
np.sum(a, axis=0, out=v); np.add.reduce(a), np.sum(f, dtype=float), np.trapezoid(a, v), np.trapezoid(u, dx=x)
np.linalg.norm(a, 1), np.linalg.norm(a[:, :0], 1), np.linalg.norm(c, np.inf, (2, 0)), np.linalg.norm(f, 3, 0), np.linalg.norm(u, -0.5)
np.linalg.multi_dot([q, a, v]), np.linalg.multi_dot([u, a, b.T]), np.linalg.multi_dot((q, a))
np.polyfit(u, a, 2), np.polyfit(v, w, 1)
np.linalg.norm(a), np.linalg.norm(z, axis=0), np.linalg.norm(u, 1), np.linalg.norm(a, np.inf, 1)
v @ w, a @ v, u @ a, a @ b.T, c @ v, q @ c, f @ a.T, z @ v, a[:, :3] @ b[:3], np.dot(a, x), a.T.dot(b), np.vdot(z, z)
np.tensordot(c, a), np.tensordot(c, q, (1, 0)), np.inner(a, b), np.dot(q, c), np.vecdot(z, a)
q @= q; np.matmul(a, v, out=u)
np.einsum("ij,kj->ik", a, b), np.einsum("ij,ij", a, b), np.einsum("ii", q), np.einsum("...j,j", c, v), np.einsum("ji", a)
np.einsum("i,ij,j->", u, a, v), np.einsum("ij,kj,kl->il", a, b, q), np.einsum("cij,ij->cj", c, z), np.einsum("ij,ij->i", a, b[:1])
np.cov(a), np.cov(a, rowvar=False, ddof=0), np.corrcoef(v, w), np.cov(u), np.linalg.matrix_power(q, k), np.sinc(a), np.logspace(0, x, 4)
a.T @ u, v @ a.T, a @ v[:, None], a.T.sum(0), np.add.reduceat(z, j), z @ z[0]
np.linalg.solve(q, u), np.linalg.solve(q, a), np.linalg.inv(q), np.linalg.det(q), np.linalg.cholesky(q @ q.T)
np.linalg.eigh(q + q.T), np.linalg.slogdet(q), np.linalg.qr(a), np.linalg.svd(a, False), np.linalg.pinv(a)
np.fft.fft(a), np.fft.irfft(np.fft.rfft(a), a.shape[1]), np.fft.rfft2(f), np.fft.ifftn(z), np.fft.irfft2(z)
math.exp(x), math.log(x, 3), math.sin(k), math.atan2(x, k), math.erf(x), math.pow(x, k), x**x, g**2, sum(a)
""".strip().splitlines()

ERRORS = """
np.gradient(a, v, axis=0)
np.gradient(a[:2], axis=0, edge_order=2)
np.delete(u, len(u))
np.insert(u, -len(u) - 1, 0)
np.insert(a, 0, v, 1)
a + u
a[:] = u
u += a
a[99]
a[-k * 9]
a[0, 0, 0]
a[x]
u[i + 99]
u[i * 99] = 0
a[mask[1:]]
a[j, j[1:]]
a[::k - 2]
a[mask] = u[:2]
i += 0.5
y + 300
y + (k - 3)
y[0] = -k
i ** -k
i ** i
-mask
a << 1
np.choose(i * 0 + 2, [a, b])
a.reshape(4, -1)
a[:0].max()
a.sum(2)
a @ b
np.bincount(i[0] - 9)
np.add.reduceat(u, j + 9)
np.unravel_index(j + 9, (2, 2))
a.reshape(j[0] * 0 + 4)
np.concatenate([a, q])
np.zeros(-k)
np.broadcast_to(v, a.shape)[0] = 1
np.linalg.inv(q * 0)
x / (k - 2)
k % 0
math.sqrt(-x)
math.log(k - 2)
math.exp(x * 1000)
int(holes.max())
i[0] = x * math.inf
g < 1
len(x)
""".strip().splitlines()
