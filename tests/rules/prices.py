from eqsat_opt.costs.portable import PortableCosts


class FormulaCosts:
    """The portable formula, posing as measured prices so that every rule applies."""

    def prices(self, signatures):
        return PortableCosts().prices(signatures)
