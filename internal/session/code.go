package session

import (
	"regexp"
	"strings"
)

// Language is what a cell is written in.
type Language string

// The languages.
const (
	Python Language = "python"
	Bash   Language = "bash"
)

// ParseLanguage takes the names that models use, in any letter case. The empty name is Python.
func ParseLanguage(name string) (Language, error) {
	switch strings.ToLower(strings.TrimSpace(name)) {
	case "", "python", "py", "python3":
		return Python, nil
	case "bash", "sh", "shell":
		return Bash, nil
	}
	return "", invalid("language", `must be "python" or "bash", not %.32q`, name)
}

var openingFence = regexp.MustCompile("^(`{3,}|~{3,})[^`\n]*\n")

// cleanCode undoes what editors and chat do to code on its way here: a
// byte-order mark, CRLF, a Markdown fence round all of it, and indentation.
func cleanCode(code string) string {
	code = strings.TrimPrefix(code, "\ufeff")
	code = strings.ReplaceAll(code, "\r\n", "\n")
	return dedent(unfence(code))
}

func unfence(code string) string {
	trimmed := strings.TrimSpace(code)
	opening := openingFence.FindStringSubmatch(trimmed)
	if opening == nil || !strings.HasSuffix(trimmed[len(opening[0]):], opening[1]) {
		return code
	}
	return strings.TrimRight(trimmed[len(opening[0]):], opening[1][:1])
}

// dedent removes the indentation that all lines share. It leaves code that has
// none exactly as it is, since blank lines may be inside strings.
func dedent(code string) string {
	margin, first := "", true
	for line := range strings.Lines(code) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		if first {
			margin, first = line[:len(line)-len(strings.TrimLeft(line, " \t"))], false
		}
		for !strings.HasPrefix(line, margin) {
			margin = margin[:len(margin)-1]
		}
		if margin == "" {
			return code
		}
	}
	var clean strings.Builder
	for line := range strings.Lines(code) {
		clean.WriteString(strings.TrimPrefix(line, margin))
	}
	return clean.String()
}
