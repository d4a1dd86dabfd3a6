"""SMO as J. Platt describes it in "Sequential Minimal Optimization" (1998), without an error cache.

The paper's decision function is u = Σ α y K − threshold, so b = −threshold.
"""

import numpy as np


class PlattSolver:
    """`kkt_tol` and `eps` default to the published 1e-3. Loops start at a random row."""

    def __init__(self, kkt_tol=1e-3, eps=1e-3, C_factor=1):
        self.kkt_tol, self.eps, self.C_factor = kkt_tol, eps, C_factor

    def __call__(self, model):
        self.K, self.y, self.C = model.gram(), model.y, model.C * self.C_factor
        self.alpha, self.threshold, examine_all = np.zeros(model.rows), 0.0, True
        while True:
            rows = range(model.rows) if examine_all else self.find_free_rows()
            change_count = sum(map(self.examine_row, rows))
            if examine_all and not change_count:
                return {"alpha": self.alpha, "b": -self.threshold}
            examine_all = not examine_all and not change_count

    def find_free_rows(self):
        return np.flatnonzero((self.alpha > 0) & (self.alpha < self.C))

    def examine_row(self, j):
        errors = self.K @ (self.alpha * self.y) - self.threshold - self.y
        residual, alpha = errors[j] * self.y[j], self.alpha[j]
        can_increase = residual < -self.kkt_tol and alpha < self.C
        if not (can_increase or (residual > self.kkt_tol and alpha > 0)):
            return False
        free_rows, partners = self.find_free_rows(), []
        if len(free_rows) > 1:
            partners.append(free_rows[np.abs(errors[free_rows] - errors[j]).argmax()])
        for rows in (free_rows, np.arange(len(errors))):
            partners += list(np.roll(rows, np.random.randint(len(errors))))
        return any(self.update_pair(i, j, errors) for i in partners if i != j)

    def update_pair(self, i, j, errors):
        K, y, C, (old_i, old_j) = self.K, self.y, self.C, self.alpha[[i, j]]
        sign = y[i] * y[j]
        if sign < 0:
            low, high = max(0, old_j - old_i), min(C, C + old_j - old_i)
        else:
            low, high = max(0, old_i + old_j - C), min(C, old_i + old_j)
        if low >= high:
            return False
        curvature, slope = K[i, i] + K[j, j] - 2 * K[i, j], y[j] * (errors[i] - errors[j])
        if curvature > 0:
            new_j = min(max(old_j + slope / curvature, low), high)
        elif abs(slope) * (high - low) > self.eps:
            new_j = high if slope > 0 else low
        else:
            return False
        if abs(new_j - old_j) < self.eps * (new_j + old_j + self.eps):
            return False
        new_i = old_i + sign * (old_j - new_j)
        new_i = 0 if new_i < 1e-12 * C else C if new_i > (1 - 1e-12) * C else new_i  # rounding
        self.alpha[[i, j]] = new_i, new_j
        changes = y[[i, j]] * (new_i - old_i, new_j - old_j)
        shift_i, shift_j = errors[[i, j]] + K[np.ix_([i, j], [i, j])] @ changes
        if 0 < new_i < C:
            self.threshold += shift_i
        else:
            self.threshold += shift_j if 0 < new_j < C else (shift_i + shift_j) / 2
        return True
