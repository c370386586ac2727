package rest

import (
	"encoding/json"
	"net/http"
	"reflect"
	"strings"
	"sync"

	"github.com/danielgtaylor/huma/v2"

	"github.com/kernelboxd/kernelboxd/internal/api"
)

const (
	jsonType        = "application/json"
	eventStreamType = "text/event-stream"
)

func serveOpenAPI(routes []route, version string) func(http.ResponseWriter, *http.Request) error {
	document := sync.OnceValues(func() ([]byte, error) { return json.Marshal(describe(routes, version)) })
	return func(w http.ResponseWriter, _ *http.Request) error {
		content, err := document()
		if err == nil {
			api.Write(w, http.StatusOK, jsonType, content)
		}
		return err
	}
}

func describe(routes []route, version string) *huma.OpenAPI {
	schemas := huma.NewMapRegistry("#/components/schemas/", huma.DefaultSchemaNamer)
	document := &huma.OpenAPI{
		OpenAPI: "3.1.0",
		Info:    &huma.Info{Title: "kernelboxd", Version: version, Description: "A lasting, contained Python for each conversation. Durations are seconds."},
		Components: &huma.Components{
			Schemas:         schemas,
			SecuritySchemes: map[string]*huma.SecurityScheme{"key": {Type: "http", Scheme: "bearer"}},
		},
	}
	for i := range routes {
		document.AddOperation(routes[i].operation(schemas))
	}
	// Replies gain fields over time, so no client should be generated to refuse them.
	for name, schema := range schemas.Map() {
		if !strings.HasSuffix(name, "Request") {
			schema.AdditionalProperties = nil
		}
	}
	failure := schemas.Map()["Reply"].Properties["error"]
	*failure = huma.Schema{AnyOf: []*huma.Schema{{Ref: failure.Ref}, {Type: "null"}}} // huma cannot mark a reference nullable
	return document
}

func (r *route) operation(schemas huma.Registry) *huma.Operation {
	op := &huma.Operation{
		OperationID: r.id,
		Method:      r.method,
		Path:        r.path,
		Summary:     r.summary,
		Responses: map[string]*huma.Response{"default": {
			Description: "The request failed.",
			Content:     map[string]*huma.MediaType{"application/problem+json": {Schema: schemaOf(schemas, api.Problem{})}},
		}},
	}
	if !r.public {
		op.Security = []map[string][]string{{"key": {}}}
	}
	for segment := range strings.SplitSeq(r.path, "/") {
		if strings.HasPrefix(segment, "{") {
			op.Parameters = append(op.Parameters, &huma.Param{
				Name: strings.Trim(segment, "{}"), In: "path", Required: true, Schema: schemaOf(schemas, ""),
				Description: "UTF-8 text of 1 to 256 bytes, percent-encoded.",
			})
		}
	}
	for _, p := range r.query {
		op.Parameters = append(op.Parameters, &huma.Param{Name: p.name, In: "query", Description: p.description, Required: p.required, Schema: schemaOf(schemas, p.value)})
	}
	if r.body != nil {
		op.RequestBody = &huma.RequestBody{Content: contentOf(schemas, r.body)}
	}
	if r.reply == nil {
		op.Responses["204"] = &huma.Response{Description: "Done."}
		return op
	}
	content := contentOf(schemas, r.reply)
	for _, mediaType := range r.alsoProduces {
		content[mediaType] = &huma.MediaType{Schema: schemaOf(schemas, "")}
	}
	op.Responses["200"] = &huma.Response{Description: "Done.", Content: content}
	return op
}

func contentOf(schemas huma.Registry, value any) map[string]*huma.MediaType {
	if mediaType, raw := value.(media); raw {
		return map[string]*huma.MediaType{string(mediaType): {}}
	}
	return map[string]*huma.MediaType{jsonType: {Schema: schemaOf(schemas, value)}}
}

func schemaOf(schemas huma.Registry, value any) *huma.Schema {
	return schemas.Schema(reflect.TypeOf(value), true, "")
}
