#!/bin/sh
# Requests to S3 from a node, signed by curl. This file only defines functions.

s3_url='' s3_region='' s3_until=0

# The link-local services must not be asked through a proxy.
ask_locally() {
    curl -q -fsS --noproxy '*' --max-time 5 "$@"
}

# instance_role URL: the keys of the instance's role, as JSON, by IMDSv2.
instance_role() {
    token=$(ask_locally -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' "$1/latest/api/token") || return
    set -- "X-aws-ec2-metadata-token: $token" "$1/latest/meta-data/iam/security-credentials/"
    role=$(echo "$1" | ask_locally -H @- "$2") && echo "$1" | ask_locally -H @- "$2$role"
}

# A role's keys expire, so they are fetched anew for each request.
role_keys() {
    if [ -n "${AWS_CONTAINER_CREDENTIALS_RELATIVE_URI-}" ]; then
        ask_locally "http://169.254.170.2$AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"
    elif [ -n "${AWS_CONTAINER_CREDENTIALS_FULL_URI-}" ]; then
        echo "Authorization: ${AWS_CONTAINER_AUTHORIZATION_TOKEN-}" |
            ask_locally -H @- "$AWS_CONTAINER_CREDENTIALS_FULL_URI"
    elif [ "${AWS_EC2_METADATA_DISABLED-}" != true ]; then
        address=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254}
        instance_role "${address%/}"
    fi
}

json_field() {
    printf '%s\n' "$1" | sed -n 's/.*"'"$2"'" *: *"\([^"]*\)".*/\1/p'
}

# signer KEY SECRET TOKEN: curl's configuration, which keeps the keys out of its arguments.
signer() {
    printf 'user = "%s:%s"\n' "$1" "$2"
    [ -z "$3" ] || printf 'header = "x-amz-security-token: %s"\n' "$3"
}

role_signer() {
    signer "$(json_field "$1" AccessKeyId)" "$(json_field "$1" SecretAccessKey)" "$(json_field "$1" Token)"
}

# s3 KEY CURL_OPTION...: tries until the time s3_until, and leaves the HTTP status in s3_status.
s3() {
    s3_key=$1 s3_pause=1
    shift
    while :; do
        s3_status=$(
            if [ -n "${AWS_ACCESS_KEY_ID-}" ]; then
                signer "$AWS_ACCESS_KEY_ID" "${AWS_SECRET_ACCESS_KEY-}" "${AWS_SESSION_TOKEN-}"
            else
                role_signer "$(role_keys)"
            fi | curl -q -sS -K - --aws-sigv4 "aws:amz:$s3_region:s3" -w '%{http_code}' \
                -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' --connect-timeout 10 \
                --speed-limit 1000 --speed-time 30 "$@" "$s3_url/$s3_key"
        ) || s3_status='no answer'
        case $s3_status in
        200) return 0 ;;
        404 | 412) return 1 ;;
        esac
        echo "bfsubmit: $s3_url/$s3_key: $s3_status" >&2
        [ "$(date +%s)" -lt "$s3_until" ] || return 1
        sleep "$s3_pause"
        [ "$s3_pause" -ge 16 ] || s3_pause=$((s3_pause * 2))
    done
}

# s3_put KEY FILE CURL_OPTION...
s3_put() {
    s3_key=$1
    shift
    s3 "$s3_key" -o /dev/null -T "$@"
}
