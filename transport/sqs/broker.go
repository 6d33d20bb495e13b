// Package sqs is Drover's adapter for Amazon SQS, for standard and FIFO queues.
//
// Importing it registers the URL form sqs://REGION[?endpoint=URL], which logs
// in through the standard AWS credential chain. [New] takes a client instead.
package sqs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials/ec2rolecreds"
	"github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/drover/drover/transport"
)

func init() { transport.Register("sqs", fromURL) }

// New returns a broker on the team's own client. If that has the SDK's HTTP
// client, each queue gets a larger pool with the same TLS and proxy settings.
func New(client *sqs.Client) transport.Broker {
	return &broker{options: func(context.Context) (sqs.Options, error) { return client.Options(), nil }}
}

type broker struct {
	options func(context.Context) (sqs.Options, error)
}

var regionName = regexp.MustCompile(`^[a-z0-9-]+$`)

// fromURL never quotes the URL, in case someone put a key in it.
func fromURL(raw string) (transport.Broker, error) {
	const form = "; write sqs://REGION or sqs://REGION?endpoint=URL"
	u, err := url.Parse(raw)
	switch {
	case err != nil || !regionName.MatchString(u.Host):
		return nil, errors.New("the SQS URL names no region" + form)
	case u.User != nil:
		return nil, errors.New("the SQS URL holds credentials, which come from the AWS credential chain" + form)
	case u.Path != "" && u.Path != "/" || u.Fragment != "":
		return nil, errors.New("the SQS URL has a path or fragment, but the queue is a setting of its own" + form)
	}
	query, err := url.ParseQuery(u.RawQuery)
	endpoints := query["endpoint"]
	if delete(query, "endpoint"); err != nil || len(query) > 0 || len(endpoints) > 1 {
		return nil, errors.New("the SQS URL takes one parameter, endpoint" + form)
	}
	var endpoint *string
	if len(endpoints) == 1 {
		if endpoint = &endpoints[0]; parseHTTP(*endpoint) == nil {
			return nil, errors.New("the SQS endpoint must be an http or https URL without credentials" + form)
		}
	}
	return &broker{options: func(ctx context.Context) (sqs.Options, error) {
		cfg, err := config.LoadDefaultConfig(ctx, config.WithRegion(u.Host))
		if err != nil {
			return sqs.Options{}, fmt.Errorf("%w: mend the AWS configuration: %w", transport.ErrSetup, err)
		}
		options := sqs.NewFromConfig(cfg).Options()
		if endpoint != nil {
			options.BaseEndpoint = endpoint
		}
		return options, nil
	}}, nil
}

// parseHTTP returns nil for anything but an HTTP URL that is safe to log.
func parseHTTP(raw string) *url.URL {
	u, err := url.Parse(raw)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Host == "" || u.User != nil || u.RawQuery != "" {
		return nil
	}
	return u
}

// connect returns a client for one queue, and a func that closes its connections.
func (b *broker) connect(ctx context.Context) (*sqs.Client, func(), error) {
	options, err := b.options(ctx)
	if err != nil {
		return nil, nil, err
	}
	// The chain ends at the instance role, so failing there means that it found nothing,
	// unless the role's server was only too busy.
	if aws.IsCredentialsProvider(options.Credentials, (*ec2rolecreds.Provider)(nil)) {
		if _, err := options.Credentials.Retrieve(ctx); overloaded(err) {
			return nil, nil, fmt.Errorf("get AWS credentials: %w", err)
		} else if err != nil && ctx.Err() == nil {
			return nil, nil, fmt.Errorf("%w: no AWS credentials; attach a role, or set AWS_PROFILE or AWS_ACCESS_KEY_ID: %w",
				transport.ErrSetup, err)
		}
	}
	disconnect := func() {}
	if standard, ok := options.HTTPClient.(*awshttp.BuildableClient); ok {
		// The SDK keeps 10 idle connections, so a busy queue would dial for most calls.
		pool := standard.GetTransport()
		pool.MaxIdleConnsPerHost = maxReceivers + 2*maxSending
		pool.MaxIdleConns = pool.MaxIdleConnsPerHost
		options.HTTPClient = &http.Client{
			Transport:     pool,
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		}
		disconnect = pool.CloseIdleConnections
	}
	return sqs.New(options), disconnect, nil
}
