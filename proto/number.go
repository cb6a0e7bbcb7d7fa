package proto

// numberState is the part of a JSON number that was read last.
type numberState uint8

const (
	numberStart numberState = iota
	numberMinus
	numberZero
	numberInteger
	numberPoint
	numberFraction
	numberE
	numberExponentSign
	numberExponent
	numberOver // the byte is no part of the number
)

func (s numberState) after(c byte) numberState {
	whole := s == numberZero || s == numberInteger
	switch {
	case c-'0' < 10:
		switch s {
		case numberStart, numberMinus:
			if c == '0' {
				return numberZero
			}
			return numberInteger
		case numberInteger:
			return numberInteger
		case numberPoint, numberFraction:
			return numberFraction
		case numberE, numberExponentSign, numberExponent:
			return numberExponent
		}
	case c == '-' && s == numberStart:
		return numberMinus
	case c == '.' && whole:
		return numberPoint
	case c|0x20 == 'e' && (whole || s == numberFraction):
		return numberE
	case (c == '-' || c == '+') && s == numberE:
		return numberExponentSign
	}
	return numberOver
}

// complete tells whether a number may end here.
func (s numberState) complete() bool {
	return s == numberZero || s == numberInteger || s == numberFraction || s == numberExponent
}
