package api

import (
	"math"
	"time"

	"github.com/kernelboxd/kernelboxd/format"
	"github.com/kernelboxd/kernelboxd/internal/session"
)

// maxOutputChars is the largest budget that a call may ask for, unless the daemon's own is larger.
const maxOutputChars = 4_000_000

// Cell checks what every interface is told about a cell, and fills in the defaults.
func (l *Limits) Cell(code, language string, timeout *float64, budget *int) (request session.Request, err error) {
	if int64(len(code)) > l.CodeBytes {
		return request, TooLarge("code", l.CodeBytes)
	}
	request = session.Request{Code: code, Budget: l.OutputChars}
	if request.Language, err = session.ParseLanguage(language); err != nil {
		return request, err
	}
	if request.Timeout, err = l.CallTimeout(timeout); err != nil {
		return request, err
	}
	if budget != nil {
		if most := max(maxOutputChars, l.OutputChars); *budget < format.MinBudget || *budget > most {
			return request, Invalid("max_output_chars must be from %d to %d, not %d.", format.MinBudget, most, *budget)
		}
		request.Budget = *budget
	}
	return request, nil
}

// CallTimeout checks the timeout of a cell or a command.
func (l *Limits) CallTimeout(seconds *float64) (time.Duration, error) {
	if seconds == nil {
		return l.Timeout, nil
	}
	return Seconds("timeout", *seconds, l.MaxTimeout)
}

// Seconds checks a duration from JSON.
func Seconds(field string, seconds float64, most time.Duration) (time.Duration, error) {
	if seconds <= 0 || seconds > most.Seconds() {
		return 0, Invalid("%s must be more than 0 and at most %.0f seconds, not %g.", field, math.Ceil(most.Seconds()), seconds)
	}
	return max(time.Duration(seconds*float64(time.Second)).Round(time.Millisecond), time.Millisecond), nil
}
