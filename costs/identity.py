from eqsat_opt.runtimes.identity import SOFTWARE_ADAPTER, Identity

__all__ = ["SOFTWARE_ADAPTER", "Identity"]
