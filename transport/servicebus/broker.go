// Package servicebus connects Drover to Azure Service Bus queues and topic
// subscriptions, with or without sessions.
//
// Importing it registers servicebus://NAMESPACE, which signs in with Entra ID,
// and connection strings. See docs/servicebus.md.
package servicebus

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus/admin"

	"github.com/drover/drover/internal/registry"
	"github.com/drover/drover/transport"
)

func init() { transport.Register("servicebus", fromURL) }

// Broker is one Service Bus namespace.
type Broker struct {
	// Namespace is the fully qualified name, such as
	// "shop.servicebus.windows.net". It is part of each queue's identity, and
	// a client does not reveal it.
	Namespace string
	// Client is the team's own, and is never closed. Give it a MaxRetries of
	// -1: the worker backs off by itself, and the SDK's retries hide outages.
	Client *azservicebus.Client
	// Admin is optional. With it, Drover can read a queue's depth and
	// MaxDeliveryCount, and create a missing one.
	Admin *admin.Client

	// newClient stands in for Client where each connection has its own.
	newClient func() (*azservicebus.Client, error)
	// timing is nil outside tests.
	timing *timing
}

func fromURL(url string) (transport.Broker, error) {
	if registry.Scheme(url) == "" {
		return fromConnectionString(strings.TrimSpace(url))
	}
	namespace, err := parseNamespace(url)
	if err != nil {
		return nil, err
	}
	credential, err := azidentity.NewDefaultAzureCredential(nil)
	if err != nil {
		return nil, fmt.Errorf("sign in with Entra ID: %w", err)
	}
	return fromCredential(namespace, credential, clientOptions(), adminOptions())
}

var namespaceURL = regexp.MustCompile(`(?i)^servicebus://([a-z0-9][a-z0-9.-]*)/?$`)

func parseNamespace(url string) (string, error) {
	match := namespaceURL.FindStringSubmatch(url)
	switch {
	case match == nil:
		return "", errors.New("write servicebus://NAMESPACE, with no login, port, path or query; to use a key, give a connection string instead")
	case strings.Contains(match[1], "."):
		return match[1], nil
	}
	return match[1] + ".servicebus.windows.net", nil
}

func fromCredential(namespace string, credential azcore.TokenCredential, messaging *azservicebus.ClientOptions, management *admin.ClientOptions) (*Broker, error) {
	credential = markedCredential{credential}
	b := &Broker{Namespace: namespace, newClient: func() (*azservicebus.Client, error) {
		return azservicebus.NewClient(namespace, credential, messaging)
	}}
	var err error
	b.Admin, err = admin.NewClient(namespace, credential, management)
	return b, err
}

var (
	endpointField = regexp.MustCompile(`(?i)(?:^|;)Endpoint=sb://([^/;@]+)/?(?:;|$)`)
	emulatorField = regexp.MustCompile(`(?i);UseDevelopmentEmulator=([^;]*)`)
)

func fromConnectionString(text string) (transport.Broker, error) {
	endpoint := endpointField.FindStringSubmatch(text)
	if endpoint == nil {
		return nil, errors.New("the connection string needs Endpoint=sb://HOST")
	}
	emulated := false
	if field := emulatorField.FindStringSubmatch(";" + text); field != nil {
		var err error
		if emulated, err = strconv.ParseBool(field[1]); err != nil {
			return nil, errors.New("the connection string's UseDevelopmentEmulator must be true or false")
		}
	}
	options := adminOptions()
	if emulated {
		options.PerCallPolicies = []policy.Policy{plainHTTP{}}
	}
	manager, err := admin.NewClientFromConnectionString(text, options)
	if err != nil {
		return nil, fmt.Errorf("the connection string is incomplete: %w", err)
	}
	if emulated && !strings.Contains(endpoint[1], ":") {
		manager = nil // port 80 belongs to something else
	}
	return &Broker{Namespace: endpoint[1], Admin: manager, newClient: func() (*azservicebus.Client, error) {
		return azservicebus.NewClientFromConnectionString(text, clientOptions())
	}}, nil
}

func clientOptions() *azservicebus.ClientOptions {
	return &azservicebus.ClientOptions{ApplicationID: "drover", RetryOptions: azservicebus.RetryOptions{MaxRetries: -1}}
}

func adminOptions() *admin.ClientOptions {
	// Requests are rare, and a Broker must hold nothing that needs closing.
	web := &http.Client{Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
	return &admin.ClientOptions{ClientOptions: azcore.ClientOptions{Transport: web, Retry: policy.RetryOptions{MaxRetries: -1}}}
}

// plainHTTP does for the admin client what UseDevelopmentEmulator does for messaging.
type plainHTTP struct{}

func (plainHTTP) Do(request *policy.Request) (*http.Response, error) {
	request.Raw().URL.Scheme = "http"
	return request.Next()
}

// markedCredential tells a refused sign-in from an outage of Entra ID.
type markedCredential struct{ azcore.TokenCredential }

func (c markedCredential) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := c.TokenCredential.GetToken(ctx, options)
	if err == nil {
		return token, nil
	}
	if failed, ok := errors.AsType[*azidentity.AuthenticationFailedError](err); ok {
		if r := failed.RawResponse; r == nil || r.StatusCode >= 500 || r.StatusCode == http.StatusTooManyRequests {
			return token, err
		}
	}
	return token, signInError{err}
}
