<?xml version="1.0" encoding="UTF-8"?>
<s:scufl xmlns:s="http://org.embl.ebi.escience/xscufl/0.1alpha" version="0.2">
  <s:workflowdescription title="The commonest words"/>
  <s:source name="texts"/>
  <s:source name="how_many"/>
  <s:sink name="rankings"/>

  <s:processor name="split">
    <s:arbitrarywsdl><s:operation>GASW_execution</s:operation></s:arbitrarywsdl>
    <s:defaults>
      <s:default name="GASW_description">file:gasw/split.xml</s:default>
    </s:defaults>
  </s:processor>

  <s:processor name="rank">
    <s:arbitrarywsdl><s:operation>GASW_execution</s:operation></s:arbitrarywsdl>
    <s:defaults>
      <s:default name="GASW_description">file:gasw/rank.xml</s:default>
    </s:defaults>
  </s:processor>

  <s:link source="texts" sink="split:text"/>
  <s:link source="split:words" sink="rank:words"/>
  <s:link source="how_many" sink="rank:count"/>
  <s:link source="rank:ranking" sink="rankings"/>
</s:scufl>
