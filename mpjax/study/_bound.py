"""`study.bound`. The lazy imports of `__init__.pyi` reach only this package's own modules."""

from mpjax.shares.limit import bound as bound
