package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kernelboxd/kernelboxd/e2e/internal/harness"
)

type openAPI struct {
	Paths      map[string]map[string]apiOperation
	Components struct{ Schemas map[string]*apiSchema }
}

type apiOperation struct {
	method, path string
	Security     []any
	Responses    map[string]struct {
		Content map[string]struct{ Schema *apiSchema }
	}
}

type apiSchema struct {
	Ref          string `json:"$ref"`
	Type         any    // a name, or a list of them
	Required     []string
	Properties   map[string]*apiSchema
	Items        *apiSchema
	AnyOf, OneOf []*apiSchema
}

func readOpenAPI(c harness.Client) *openAPI {
	c.T.Helper()
	return harness.Decode[*openAPI](c.Get("/openapi.json"))
}

func (doc *openAPI) operations() (all []apiOperation) {
	for path, methods := range doc.Paths {
		for method, op := range methods {
			op.method, op.path = strings.ToUpper(method), path
			all = append(all, op)
		}
	}
	return all
}

func jsonType(value any) []string {
	switch value := value.(type) {
	case nil:
		return []string{"null"}
	case bool:
		return []string{"boolean"}
	case string:
		return []string{"string"}
	case []any:
		return []string{"array"}
	case float64:
		if value == float64(int64(value)) {
			return []string{"number", "integer"}
		}
		return []string{"number"}
	default:
		return []string{"object"}
	}
}

func (s *apiSchema) allows(value any) bool {
	types, isList := s.Type.([]any)
	if !isList {
		types = []any{s.Type}
	}
	return s.Type == nil || slices.ContainsFunc(jsonType(value), func(name string) bool { return slices.Contains(types, any(name)) })
}

// mismatches is stricter than a validator, in that it refuses a field which the schema omits.
func (doc *openAPI) mismatches(at string, schema *apiSchema, value any) (found []string) {
	if name, isRef := strings.CutPrefix(schema.Ref, "#/components/schemas/"); isRef {
		schema = doc.Components.Schemas[name]
	}
	for _, choice := range slices.Concat(schema.AnyOf, schema.OneOf) {
		if found = doc.mismatches(at, choice, value); found == nil {
			return nil
		}
	}
	if !schema.allows(value) {
		return []string{fmt.Sprintf("%s is %v, not %v", at, value, schema.Type)}
	}
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			found = append(found, doc.mismatches(at+"[]", schema.Items, item)...)
		}
	case map[string]any:
		found = append(found, doc.fieldMismatches(at, schema, value)...)
	}
	return found
}

func (doc *openAPI) fieldMismatches(at string, schema *apiSchema, object map[string]any) (found []string) {
	for _, name := range schema.Required {
		if _, present := object[name]; !present {
			found = append(found, at+"."+name+" is missing")
		}
	}
	for name, field := range object {
		if property := schema.Properties[name]; property != nil {
			found = append(found, doc.mismatches(at+"."+name, property, field)...)
		} else if len(schema.Properties) > 0 {
			found = append(found, at+"."+name+" is not described")
		}
	}
	return found
}

func TestRepliesMatchOpenAPI(t *testing.T) {
	t.Parallel()
	s := harness.Shared(t).Session(t)
	doc := readOpenAPI(s.Daemon.As(t, ""))
	const session = "/v1/sessions/{id}"
	for _, c := range []struct {
		method, path string
		body         any
		status       int
	}{
		{"GET", session, nil, 404},
		{"PUT", session, harness.JSON{"labels": harness.JSON{"a": "b"}}, 200},
		{"PUT", session, harness.JSON{"ttl": 900.5}, 200},
		{"GET", session, nil, 200},
		{"POST", session + "/execute", harness.JSON{"code": "x = [1]; display(x); open('f', 'w').close(); x"}, 200},
		{"POST", session + "/execute", harness.JSON{"code": "1 / 0"}, 200},
		{"POST", session + "/execute", harness.JSON{}, 422},
		{"POST", session + "/interrupt", nil, 200},
		{"GET", session + "/variables", nil, 200},
		{"GET", session + "/executions?limit=1", nil, 200},
		{"GET", session + "/usage", nil, 200},
		{"POST", session + "/commands", harness.JSON{"command": "ls"}, 200},
		{"DELETE", session + "/commands/{command_id}", nil, 404},
		{"PUT", session + "/files?path=g", "x", 200},
		{"GET", session + "/directory", nil, 200},
		{"GET", session + "/files?path=g", nil, 200},
		{"DELETE", session + "/files?path=g", nil, 204},
		{"POST", session + "/restart", nil, 200},
		{"GET", "/v1/sessions", nil, 200},
		{"DELETE", "/v1/sessions?label=no=such", nil, 200},
		{"DELETE", session, nil, 204},
		{"GET", "/v1/pool", nil, 200},
		{"GET", "/healthz", nil, 200},
		{"GET", "/readyz", nil, 200},
	} {
		call := c.method + " " + c.path
		response := s.Do(c.method, strings.Replace(c.path, "{id}", s.ID, 1), c.body).Want(c.status)
		path, _, _ := strings.Cut(c.path, "?")
		status := strconv.Itoa(c.status)
		if c.status >= http.StatusBadRequest {
			status = "default"
		}
		described, ok := doc.Paths[path][strings.ToLower(c.method)].Responses[status]
		require.True(t, ok, "%s is not described", call)
		if c.status == http.StatusNoContent {
			continue
		}
		content, ok := described.Content[response.Header.Get("Content-Type")]
		require.True(t, ok, "the media type of %s is not described", call)
		if content.Schema != nil {
			var value any
			require.NoError(t, json.Unmarshal(response.Body, &value))
			assert.Empty(t, doc.mismatches("reply", content.Schema, value), call)
		}
	}
}
