"""Programs as people write them for NumPy, SciPy and `math`, converted unchanged."""

import cmath
import copy
import math

import jax
import numpy as np
import scipy.linalg
import scipy.special
from oracle import vec
from scipy.special import expit, gammaln, logsumexp

import autolax


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def spd(n):
    return normal(n, n) @ normal(n, n).T + n * np.eye(n, dtype=np.float32)


def matches(*args):
    """The test that a program gives the same converted, and leaves its arguments the same.

    NumPy goes on in 64 bits, so iterations that stop at a tolerance agree only loosely.
    """

    def outcome(program):
        copies = copy.deepcopy(args)
        return jax.tree.leaves((program(*copies), copies))

    def make_test(program):
        def test():
            for got, want in zip(outcome(autolax.convert(program)), outcome(program), strict=True):
                assert np.shape(got) == np.shape(want)
                np.testing.assert_allclose(got, want, rtol=2e-3, atol=2e-4)

        return test

    return make_test


@matches(spd(4), normal(4))
def test_conjugate_gradient(A, b, tol=1e-4):
    x = np.zeros_like(b)
    r = b - A.dot(x)
    p = r.copy()
    rs = np.dot(r, r)
    for _ in range(2 * len(b)):
        Ap = A @ p
        alpha = rs / np.dot(p, Ap)
        x += alpha * p
        r -= alpha * Ap
        new = r @ r
        if math.sqrt(new) < tol:
            break
        p = r + new / rs * p
        rs = new
    return x


@matches(normal(3, 3), normal(3))
def test_gauss_pivot(A, b):
    n = len(b)
    M = np.hstack([A.astype(float), b.reshape(-1, 1)])
    for k in range(n):
        p = k + np.argmax(np.abs(M[k:, k]))
        if p != k:
            M[[k, p]] = M[[p, k]]
        for i in range(k + 1, n):
            M[i, k:] -= M[i, k] / M[k, k] * M[k, k:]
    x = np.empty(n)
    for i in reversed(range(n)):
        x[i] = (M[i, -1] - M[i, i + 1 : n] @ x[i + 1 :]) / M[i, i]
    return x


@matches(spd(3))
def test_cholesky_in_loops(A):
    n = A.shape[0]
    L = [[0.0] * n for _ in range(n)]
    for i in range(n):
        for j in range(i + 1):
            s = sum(L[i][k] * L[j][k] for k in range(j))
            if i == j:
                if A[i, i] - s <= 0:
                    raise np.linalg.LinAlgError("not positive definite")
                L[i][j] = math.sqrt(A[i, i] - s)
            else:
                L[i][j] = (A[i, j] - s) / L[j][j]
    return np.array(L)


@matches(spd(3))
def test_jacobi_eigen(A):
    A = np.array(A, dtype=np.float64)
    n = A.shape[0]
    for _ in range(20):
        off = np.abs(np.triu(A, 1))
        p, q = np.unravel_index(off.argmax(), off.shape)
        if off[p, q] < 1e-4:
            break
        t = 0.5 * math.atan2(2 * A[p, q], A[q, q] - A[p, p])
        J = np.eye(n)
        J[p, p] = J[q, q] = math.cos(t)
        J[p, q], J[q, p] = math.sin(t), -math.sin(t)
        A = J.T @ A @ J
    return np.sort(np.diag(A))


@matches(spd(3))
def test_power_iteration(A):
    v = np.ones(A.shape[1])
    while True:
        w = A @ v
        w /= np.linalg.norm(w)
        if np.allclose(v, w, atol=1e-4):
            return float(w @ A @ w)
        v = w


@matches(normal(6, 2), normal(6))
def test_irls(X, y):
    X = np.c_[np.ones(len(X)), X]
    beta, *_ = np.linalg.lstsq(X, y, rcond=None)
    for _ in range(3):
        w = 1 / np.maximum(np.abs(y - X @ beta), 0.1)
        beta = np.linalg.solve(X.T * w @ X, X.T @ (w * y))
    return beta


@matches(normal(5), normal(5)[::-1])
def test_thomas(d, off):
    n = d.size
    c, x = np.zeros(n), np.copy(d)
    c[0] = off[0] / 4
    x[0] /= 4
    for i in range(1, n):
        m = 4 - off[i] * c[i - 1]
        c[i] = off[i] / m
        x[i] = (x[i] - off[i] * x[i - 1]) / m
    for i in range(n - 2, -1, -1):
        x[i] -= c[i] * x[i + 1]
    return x


@matches(np.float32(2.0), np.float32(0.3))
def test_kepler(M, e):
    E = M if e < 0.8 else math.pi
    for _ in range(30):
        new = E - (E - e * math.sin(E) - M) / (1 - e * math.cos(E))
        if math.isclose(new, E, rel_tol=1e-5):
            break
        E = new
    return math.degrees(math.fmod(E, math.tau))


@matches(np.float32(1), np.float32(2), np.float32(5))
def test_quadratic_roots(a, b, c):
    d = cmath.sqrt(b * b - 4 * a * c)
    z = (-b + d) / (2 * a)
    r, phi = cmath.polar(z)
    return z.real, z.imag, cmath.rect(r, -phi)


@matches(np.float32(10.45), np.float32(100), np.float32(100))
def test_implied_vol(price, S, K, r=0.05, T=1.0):
    cdf = lambda x: 0.5 * (1 + math.erf(x / math.sqrt(2)))
    lo, hi = 0.01, 2.0
    while hi - lo > 1e-3:
        s = (lo + hi) / 2
        d1 = (math.log(S / K) + (r + s**2 / 2) * T) / (s * math.sqrt(T))
        if S * cdf(d1) - K * math.exp(-r * T) * cdf(d1 - s * T**0.5) > price:
            hi = s
        else:
            lo = s
    return round(s, 3)


@matches(np.float32(100), np.float32(0.2))
def test_american_put(S, sigma, n=6):
    u = np.exp(sigma * np.sqrt(1 / n))
    p = (math.exp(0.05 / n) - 1 / u) / (u - 1 / u)
    prices = S * u ** np.arange(-n, n + 1, 2)
    v = np.clip(100 - prices, 0, None)
    for i in range(n - 1, -1, -1):
        prices = prices[:-1] * u
        v = math.exp(-0.05 / n) * (p * v[1:] + (1 - p) * v[:-1])
        np.maximum(v, 100 - prices, out=v)
    return v.item()


@matches(np.abs(normal(12)) + 5)
def test_risk_report(prices):
    ret = np.diff(np.log(prices))
    var = np.percentile(ret, 25)
    return {
        "sharpe": ret.mean() / ret.std(ddof=1) * np.sqrt(252),
        "drawdown": np.max(1 - prices / np.maximum.accumulate(prices)),
        "cvar": ret[ret <= var].mean(),
        "wins": len(ret[ret > 0]),
    }


@matches(np.array([-100, 30, 50, 60], np.float32))
def test_irr(flows):
    rate = 0.1
    for _ in range(20):
        npv = math.fsum(c / (1 + rate) ** t for t, c in enumerate(flows))
        if abs(npv) < 1e-3:
            return rate
        rate -= npv / sum(-t * c / (1 + rate) ** (t + 1) for t, c in enumerate(flows))
    return math.nan


@matches(np.float32(1000), np.float32(0.02), np.float32(150))
def test_amortise(balance, rate, payment):
    months = 0
    while balance > 0:
        balance += math.ceil(balance * rate) - min(payment, balance * (1 + rate))
        months += 1
        if balance < 1:
            break
    return divmod(months, 12)


@matches(vec(1, 2, 3, 4), vec(2, 3, 5))
def test_edit_distance(a, b):
    D = np.zeros((len(a) + 1, len(b) + 1), dtype=int)
    D[:, 0] = np.arange(len(a) + 1)
    D[0, :] = range(len(b) + 1)
    for i, x in enumerate(a, 1):
        for j, y in enumerate(b, 1):
            D[i, j] = min(D[i - 1, j] + 1, D[i, j - 1] + 1, D[i - 1, j - 1] + (x != y))
    return int(D[-1, -1])


@matches(vec(2, 3, 4), vec(3, 4, 6))
def test_knapsack_lists(weights, values, cap=4):
    best = [[0] * (cap + 1) for _ in range(len(weights) + 1)]
    for i in range(1, len(weights) + 1):
        for w in range(cap + 1):
            best[i][w] = best[i - 1][w]
            if weights[i - 1] <= w:
                best[i][w] = max(best[i][w], best[i - 1][w - weights[i - 1]] + values[i - 1])
    return best[-1][-1]


@matches(vec(1, 3, 4))
def test_coin_change(coins, amount=4):
    dp = [0] + [float("inf")] * amount
    for a in range(1, amount + 1):
        for c in coins:
            if c <= a and dp[a - c] + 1 < dp[a]:
                dp[a] = dp[a - c] + 1
    return -1 if math.isinf(dp[amount]) else int(dp[amount])


@matches(normal(3, 3), normal(5, 3))
def test_viterbi(trans, emit):
    T, K = emit.shape
    score = np.full((T, K), -np.inf)
    back = np.empty((T, K), dtype=np.int64)
    score[0] = emit[0]
    for t in range(1, T):
        cand = score[t - 1][:, np.newaxis] + trans
        back[t] = cand.argmax(axis=0)
        score[t] = cand.max(0) + emit[t]
    path = [int(np.argmax(score[-1]))]
    for t in range(T - 1, 0, -1):
        path.append(back[t, path[-1]])
    return np.asarray(path[::-1], dtype=np.int64)


@matches(normal(4, 2), normal(3, 2))
def test_dtw(s, t):
    C = np.full([len(s) + 1, len(t) + 1], np.inf)
    C[0, 0] = 0
    for i in range(len(s)):
        for j in range(len(t)):
            C[i + 1, j + 1] = math.dist(s[i], t[j]) + np.min([C[i, j], C[i + 1, j], C[i, j + 1]])
    return C[1:, 1:]


@matches(np.abs(normal(4, 4)))
def test_dijkstra(W):
    n = len(W)
    dist = np.full(n, np.inf)
    dist[0] = 0
    seen = np.zeros(n, bool)
    while not seen.all():
        u = np.argmin(np.where(seen, np.inf, dist))
        seen[u] = True
        better = dist[u] + W[u] < dist
        dist[better] = (dist[u] + W[u])[better]
    return dist


@matches(np.abs(normal(4, 4)))
def test_floyd(W):
    D = W.copy()
    np.fill_diagonal(D, 0)
    for k in range(len(D)):
        np.minimum(D, np.add.outer(D[:, k], D[k]), out=D)
    return D


@matches(normal(3, 3), normal(4, 3))
def test_hmm_forward(logA, logB):
    alpha = logB[0] - np.log(3)
    for b in logB[1:]:
        alpha = logsumexp(alpha[:, None] + logA, axis=0) + b
    return np.logaddexp.reduce(alpha)


@matches(normal(8, 2))
def test_kmeans(X, k=2):
    centers = X[:k].copy()
    for _ in range(5):
        labels = np.linalg.norm(X[:, None] - centers, axis=2).argmin(1)
        new = np.array([X[labels == j].mean(axis=0) for j in range(k)])
        if np.array_equal(new, centers):
            break
        centers = new
    return centers, np.bincount(labels, minlength=k)


@matches(normal(8, 3))
def test_pca(X):
    X = X - np.mean(X, axis=0, keepdims=True)
    vals, vecs = np.linalg.eigh(np.cov(X, rowvar=False))
    order = np.argsort(-vals, kind="stable")
    return np.abs(X @ vecs[:, order[:2]]), np.cumsum(vals[order]) / vals.sum()


@matches(normal(6, 2), (normal(6) > 0).astype(np.float32))
def test_logistic_newton(X, y):
    w = np.zeros(X.shape[1])
    for _ in range(10):
        p = expit(X @ w)
        H = X.T @ np.diag(p * (1 - p)) @ X + np.identity(2)
        step = scipy.linalg.solve(H, X.T @ (p - y) + w, assume_a="pos")
        w -= step
        if np.linalg.norm(step, np.inf) < 1e-4:
            break
    return w


@matches(normal(4), np.sin(normal(4)))
def test_gp_likelihood(x, y):
    K = np.exp(-0.5 * np.subtract.outer(x, x) ** 2)
    K[np.diag_indices_from(K)] += 0.1
    c = scipy.linalg.cho_factor(K, lower=True)
    return -0.5 * y @ scipy.linalg.cho_solve(c, y) - np.log(np.diagonal(c[0])).sum()


@matches(normal(6))
def test_kalman(zs):
    Fm, H = np.array([[1, 1.0], [0, 1]]), np.array([[1.0, 0]])
    x, Pm, out = np.zeros((2, 1)), np.eye(2), []
    for z in zs:
        x, Pm = Fm @ x, Fm @ Pm @ Fm.T + 0.01 * np.eye(2)
        if not np.isnan(z):
            K = Pm @ H.T @ np.linalg.inv(H @ Pm @ H.T + 1)
            x = x + K @ (np.atleast_2d(z) - H @ x)
            Pm = (np.eye(2) - K @ H) @ Pm
        out.append(x.flatten())
    return np.vstack(out)


@matches(normal(8), np.abs(normal(8)[::-1]) / 3)
def test_metropolis(steps, us):
    x, accepted = 0.0, 0
    chain = np.empty(len(steps))
    for i, (s, u) in enumerate(zip(steps, us)):
        if math.log(u) < (x**2 - (x + s) ** 2) / 2:
            x += s
            accepted += 1
        chain[i] = x
    return chain, accepted / len(steps)


@matches(np.abs(normal(5)), np.float32(0.4))
def test_systematic_resample(w, u):
    n = len(w)
    edges = np.cumsum(w / w.sum())
    edges[-1] = 1.0
    index = np.zeros(n, "i")
    i = j = 0
    while i < n:
        if (u + i) / n < edges[j]:
            index[i] = j
            i += 1
        else:
            j += 1
    return index, np.searchsorted(edges, (u + np.arange(n)) / n)


@matches(np.int32(3), np.float32(2.5))
def test_poisson_cdf(k, lam):
    total = 0
    for i in range(k + 1):
        total += math.exp(-lam) * lam**i / math.factorial(i)
    return total, math.comb(k + 4, k), np.exp(k * np.log(lam) - gammaln(k + 1))


@matches(np.int32(84), np.int32(36))
def test_number_theory(a, b):
    g = math.gcd(a, b)
    factors = 0
    for d in range(2, math.isqrt(a) + 1):
        factors += a % d == 0
    return a // g, math.lcm(a, b), factors, pow(int(a), 5, 13), int(a).bit_length()


@matches(normal(16))
def test_lowpass(x):
    spec = np.fft.rfft(x * np.hanning(len(x)))
    spec[np.fft.rfftfreq(len(x), 0.1) > 2] = 0
    return np.fft.irfft(spec, n=len(x)), np.unwrap(np.angle(spec[:3]))


def fft(x):
    x = np.asarray(x, dtype=complex)
    n = len(x)
    if n == 1:
        return x
    even, odd = fft(x[::2]), fft(x[1::2])
    t = [cmath.exp(-2j * cmath.pi * k / n) * odd[k] for k in range(n // 2)]
    return np.concatenate([even + t, even - t])


@matches(normal(4))
def test_recursive_fft(x):
    return fft(x)


@matches(normal(10), normal(10)[::-1])
def test_lms(x, d, taps=3):
    w, err = np.zeros(taps), np.zeros_like(d)
    padded = np.r_[np.zeros(taps - 1), x]
    for n in range(len(x)):
        u = padded[n : n + taps][::-1]
        err[n] = d[n] - np.inner(w, u)
        w += 0.1 * err[n] * u
    return w, 10 * np.log10(np.mean(np.square(err)))


@matches(normal(9))
def test_median_filter(x):
    padded = np.pad(x, 1, mode="edge")
    med = np.array([sorted(padded[i : i + 3])[1] for i in range(len(x))])
    return np.convolve(med, [0.25, 0.5, 0.25], "same"), np.count_nonzero(np.diff(np.signbit(x)))


@matches(normal(10))
def test_histogram_in_loops(x, bins=4):
    lo, hi = x.min(), x.max()
    counts, sums = [0] * bins, np.zeros(bins)
    for v in x:
        counts[min(math.floor((v - lo) / (hi - lo) * bins), bins - 1)] += 1
    np.add.at(sums, np.digitize(x, [-1, 0, 1]), x)
    return counts, sums, np.histogram(x, bins=bins)[0]


@matches(normal(4, 4))
def test_heat(u):
    u = u.copy()
    new = np.empty_like(u)
    for _ in range(4):
        np.copyto(new, u)
        new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u, new = new, u
    return u, np.hypot(*np.gradient(u))


@matches(normal(4, 4) > 0)
def test_life(board):
    for _ in range(3):
        n = sum(
            np.roll(board, (i, j), (0, 1)).astype(np.uint8) for i in (-1, 0, 1) for j in (-1, 0, 1) if i or j
        )
        board = np.logical_or(n == 3, board & (n == 2))
    return board


@matches(normal(3, 2), -normal(3, 2)[::-1])
def test_bouncing(pos, vel):
    for _ in range(4):
        d = pos[:, None] - pos[None]
        r2 = np.einsum("ijk,ijk->ij", d, d)
        np.fill_diagonal(r2, np.inf)
        vel -= 0.01 * np.sum(d / r2[..., None] ** 1.5, axis=1)
        pos += 0.1 * vel
        vel[np.abs(pos) > 1] *= -1
        np.clip(pos, -1, 1, out=pos)


@matches(np.array([1.0, 0], np.float32))
def test_rk4(y0):
    def f(t, y):
        theta, omega = y
        return np.array([omega, -math.sin(theta)])

    ts = np.linspace(0, 1, 6)
    ys = np.zeros((len(ts),) + np.shape(y0))
    ys[0] = y0
    for i, (t, h) in enumerate(zip(ts, np.diff(ts))):
        k1 = f(t, ys[i])
        k2 = f(t + h / 2, ys[i] + h / 2 * k1)
        ys[i + 1] = ys[i] + h * k2
    return ys, np.trapezoid(ys[:, 0], ts), np.interp(0.5, ts, ys[:, 1])


@matches(normal(2, 3, 3) ** 2, normal(2, 3))
def test_policy_iteration(Pr, Rw):
    Pr = Pr / Pr.sum(-1, keepdims=True)
    policy = np.zeros(3, dtype=np.intp)
    s = np.arange(3)
    while True:
        V = np.linalg.solve(np.eye(3) - 0.9 * Pr[policy, s], Rw[policy, s])
        new = np.argmax(Rw + 0.9 * np.tensordot(Pr, V, axes=1), axis=0)
        if (new == policy).all():
            return policy, np.round(V, 2)
        policy = new


@matches(normal(5, 2))
def test_polygon(points):
    pts = [tuple(p) for p in points.tolist()]
    xs, ys = zip(*pts)
    far = max(pts, key=lambda p: math.hypot(*p))
    ring = sorted(pts, key=lambda p: math.atan2(p[1], p[0]))
    area = sum(a[0] * b[1] - a[1] * b[0] for a, b in zip(ring, ring[1:] + ring[:1])) / 2
    return far, area, any(x > 0 and y > 0 for x, y in pts), max(map(abs, xs)), min(ys)


@matches(normal(7))
def test_outlier_removal(x):
    x = np.asarray(x, dtype=float).ravel()
    if np.ndim(x) != 1 or np.size(x) == 0 or np.iscomplexobj(x):
        raise ValueError("bad")
    z = np.abs(x - np.median(x))
    x[z > 1] = np.nan
    x[np.isnan(x)] = np.nanmean(x)
    x.sort()
    return np.polyval(np.polyfit(np.arange(x.size), x, 1), 2.0), np.float64(x[0])


@matches(normal(4, 3), vec(0, 1, 1, 0))
def test_softmax_regression(X, y):
    W = np.zeros((3, 2))
    for epoch in range(4):
        p = scipy.special.softmax(X @ W, axis=1)
        loss = -np.mean(np.log(p[range(len(y)), y]))
        p[np.arange(len(y)), y] -= 1
        W -= 0.5 * X.T.dot(p)
    return W, loss, np.eye(2)[y]


@matches(normal(4, 3))
def test_gram_schmidt(A):
    Q = np.zeros(A.shape, order="F")
    for j, a in enumerate(A.T):
        v = a.astype(np.float64)
        for q in Q.T[:j]:
            v -= np.vdot(q, v) * q
        Q[:, j] = v / np.sqrt(np.sum(v**2))
    flat = Q.reshape(-1)
    flat[::5] = 0
    return Q


@matches(normal(2))
def test_nelder_mead(x0):
    f = lambda p: (p[0] - 1) ** 2 + 2 * p[1] ** 2
    simplex = np.vstack((x0, x0 + np.eye(2)))
    for _ in range(4):
        simplex = simplex[np.argsort([f(p) for p in simplex])]
        c = np.average(simplex[:-1], axis=0)
        r = 2 * c - simplex[-1]
        simplex[-1] = r if f(r) < f(simplex[-2]) else (c + simplex[-1]) / 2
    return min(simplex, key=f)


@matches(normal(3), np.float32(0.5))
def test_rodrigues(axis, angle):
    x, y, z = axis / np.linalg.norm(axis)
    K = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    Rm = scipy.linalg.expm(angle * K)
    assert np.isclose(np.linalg.det(Rm), 1, atol=1e-3)
    return np.block([[Rm, np.cross(axis, [0, 0, 1])[:, None]], [np.zeros(3), 1]]), np.arccos(
        (np.trace(Rm) - 1) / 2
    )


@matches(normal(6))
def test_first_crossing(x):
    above = np.where(x > 0.2)[0]
    return above[0] if len(above) else -1
